//! How `--signal` and `--time` are written, and when the warning then comes.

use jiff::Timestamp;

use crate::harness::{Cluster, LONG_LIMIT, assert_has, eventually};

/// Submits a held job, and returns the warnings that it has and the notices that were printed.
#[track_caller]
fn accepted(cluster: &Cluster, command: &str) -> (Vec<String>, String) {
    let (name, rest) = command.split_once(' ').unwrap();
    let ran = cluster.attempt(format!("{name} --parsable --hold --time=5h {rest}"));
    assert_eq!(ran.code, 0, "{ran:?}");
    let lines = cluster.job(ran.out.trim()).warnings();
    (lines.iter().map(|line| line.split(' ').next().unwrap().to_owned()).collect(), ran.err)
}

#[test]
fn signals_leads_and_flags_have_many_spellings() {
    let cluster = Cluster::start();
    let written = "usr1,SIGUSR2@5,sigHup@90s,1@5m,64@2h,RTMIN+2@0,b:TERM,rT:INT,Ar:URG,R:XCPU";
    let meant = "USR1@60,USR2@5,HUP@90,HUP@300,RTMIN+30@7200,RTMIN+2@0,B:TERM@60,RT:INT@60,\
                 RA:URG@60,R:XCPU@60";
    let (warnings, notices) = accepted(&cluster, &format!("cbatch --signal={written} --wrap true"));
    assert_eq!((warnings.join(",").as_str(), notices.as_str()), (meant, ""));
}

#[test]
fn the_signal_that_was_named_is_the_one_that_arrives() {
    let cluster = Cluster::start();
    let job = cluster.submit(
        &format!("{LONG_LIMIT} --signal=rb:sigHup@1h,B:12@60m,B:rtmin+3@3600s,B:64@3600"),
        "exec recorder script",
    );
    cluster.wait_until_ready(&["script"]);
    job.warn_now();
    cluster.recording("script").wait_for_signals(["HUP", "USR2", "RTMIN+3", "RTMIN+30"]);
}

#[test]
fn a_bad_signal_or_time_gets_one_error_and_no_job() {
    let cluster = Cluster::start();
    for (option, cause) in [
        ("--signal=USR3", "unknown signal \"USR3\""),
        ("--signal=0", "unknown signal"),
        ("--signal=65", "unknown signal"),
        ("--signal=BT:USR1", "more than one of the flags"),
        ("--signal=X:USR1", "unknown flag"),
        ("--signal=USR1@soon", "not a length of time"),
        ("--time=1.5", "not a time"),
    ] {
        let error = cluster.refuse(format!("cbatch {option} --wrap true"));
        assert_has(&error, cause);
        assert_has(&error, option);
        assert_eq!(error.lines().count(), 1, "{error}");
    }
    cluster.write("train.sh", "#!/bin/bash\n#CBATCH --signal=B:USR3@60\ntrue\n");
    assert_eq!(
        cluster.refuse("cbatch train.sh"),
        "cbatch: train.sh:2: unknown signal \"USR3\" in --signal=B:USR3@60 (try USR1 or USR2)\n"
    );
    assert_eq!(cluster.run("cbatch --parsable --hold --wrap true"), "1");
}

#[test]
fn repeats_add_up_under_cbatch_and_the_last_wins_under_sbatch() {
    let cluster = Cluster::start();
    cluster.write("twice.sh", "#!/bin/bash\n#SBATCH --signal=USR1\n#SBATCH --signal=USR2\ntrue\n");
    for source in ["--signal=USR1 --signal=USR2 --wrap true", "twice.sh"] {
        let (warnings, notices) = accepted(&cluster, &format!("cbatch {source}"));
        assert_eq!(warnings, ["USR1@60", "USR2@60"]);
        assert_eq!(notices, "");

        let (warnings, notices) = accepted(&cluster, &format!("sbatch {source}"));
        assert_eq!(warnings, ["USR2@60"]);
        assert_has(&notices, "--signal=USR2 replaces the one before it");
    }
}

#[test]
fn the_command_line_replaces_the_scripts_signals() {
    let cluster = Cluster::start();
    cluster.write("job.sh", "#!/bin/bash\n#SBATCH --signal=USR1,HUP\ntrue\n");
    for name in ["cbatch", "sbatch"] {
        let (warnings, notices) = accepted(&cluster, &format!("{name} --signal=USR2 job.sh"));
        assert_eq!(warnings, ["USR2@60"]);
        assert_eq!(notices, "");
    }
}

#[test]
fn limits_are_exact_except_for_slurms_forms_under_sbatch() {
    let cluster = Cluster::start();
    for (text, exact, rounded) in [
        ("5", Some(300), Some(300)),
        ("1:30", Some(90), Some(120)),
        ("1:00:01", Some(3601), Some(3660)),
        ("1-2", Some(93_600), Some(93_600)),
        ("1-2:3", Some(93_780), Some(93_780)),
        ("1-2:3:4", Some(93_784), Some(93_840)),
        ("0", None, None),
        ("UNLIMITED", None, None),
        ("90s", Some(90), Some(90)),
        ("5m", Some(300), Some(300)),
        ("2h", Some(7200), Some(7200)),
    ] {
        for (name, seconds) in [("cbatch", exact), ("sbatch", rounded)] {
            let id = cluster.run(format!("{name} --parsable --hold --time={text} --wrap true"));
            let limit = cluster.job(id).show()["time_limit"].as_f64();
            assert_eq!(limit, seconds.map(f64::from), "{name} --time={text}");
        }
    }
}

#[test]
fn warnings_come_in_order_and_never_early_on_every_node() {
    let cluster = Cluster::with("--nodes 2 --cpus 1");
    let job = cluster.submit(
        &format!("-N2 {LONG_LIMIT} --signal=B:USR1@2,USR1@2,B:USR2@1,USR2@1"),
        "crun bash -c 'exec recorder task$CRANE_PROCID' & exec recorder script",
    );
    let recorders = ["script", "task0", "task1"];
    cluster.wait_until_ready(&recorders);
    let end = job.seconds_ahead(2);
    job.update(format!("TimeLimit={end}s"));
    assert_eq!(job.result(), "TIMEOUT 0:0");
    cluster.assert_signals(&recorders, &["USR1", "USR2", "TERM"]);
    for (signal, lead) in [("USR1", 2), ("USR2", 1), ("TERM", 0)] {
        for name in recorders {
            cluster.recording(name).assert_not_before(signal, job.started(), end - lead);
        }
    }
}

#[test]
fn time_in_the_queue_does_not_count() {
    let cluster = Cluster::start();
    let job = cluster.submit("--hold --time=3603s --signal=B:USR1@1h", "exec recorder script");
    assert_has(&cluster.submit("--time=1s", "sleep 600").result(), "TIMEOUT");
    let released = Timestamp::now();
    cluster.run(format!("ccontrol release {job}"));
    cluster.recording("script").wait_for_signals(["USR1"]);
    cluster.recording("script").assert_not_before("USR1", released, 3);
}

#[test]
fn a_steps_own_warning_follows_its_own_limit_and_the_job_goes_on() {
    let cluster = Cluster::start();
    let job = cluster.submit(
        &format!("{LONG_LIMIT} --signal=USR2@1h"),
        "sleep 0.5; date +%FT%T.%NZ >before; crun --time=4s --signal=USR1@1 recorder task; echo went on",
    );
    assert_eq!(job.result(), "COMPLETED 0:0");
    assert_eq!(job.steps(), ["0 TIMEOUT 0:0", "batch COMPLETED 0:0"]);
    assert_has(&job.output(), "went on");
    cluster.assert_signals(&["task"], &["USR1", "TERM"]);
    let before = cluster.wait_for_file("before").parse().unwrap();
    cluster.recording("task").assert_not_before("USR1", before, 3);
    cluster.recording("task").assert_not_before("TERM", before, 4);
}

#[test]
fn a_steps_own_warning_follows_the_jobs_end_if_that_is_sooner() {
    let cluster = Cluster::start();
    let job = cluster.submit(
        &format!("-n2 {LONG_LIMIT}"),
        "crun -n1 --time=5h --signal=USR1@1 recorder task & crun -n1 recorder other & wait",
    );
    cluster.wait_until_ready(&["task", "other"]);
    let end = job.seconds_ahead(1);
    assert_has(&job.update(format!("TimeLimit={end}s")), "USR1@1 of step");
    assert_has(&job.result(), "TIMEOUT");
    cluster.assert_signals(&["task"], &["USR1", "TERM"]);
    cluster.assert_signals(&["other"], &["TERM"]);
    cluster.recording("task").assert_not_before("USR1", job.started(), end - 1);
}

#[test]
fn the_jobs_warning_does_not_follow_a_steps_limit() {
    let cluster = Cluster::start();
    let job =
        cluster.submit(&format!("{LONG_LIMIT} --signal=USR1@1"), "crun --time=3s recorder task");
    job.result();
    cluster.assert_signals(&["task"], &["TERM"]);
}

#[test]
fn a_warning_that_cannot_be_armed_gets_a_notice_and_waits_for_a_limit_that_allows_it() {
    for (limit, notice, why) in [
        ("30m", "its lead is longer than the time limit", "LeadLongerThanLimit"),
        ("UNLIMITED", "there is no time limit", "NoTimeLimit"),
    ] {
        let cluster = Cluster::start();
        let ran = cluster.attempt(format!(
            "cbatch --time={limit} --signal=B:USR1@1h --wrap 'exec recorder script'"
        ));
        assert_has(&ran.err, &format!("--signal=B:USR1@3600 is not armed: {notice}"));
        cluster.wait_until_ready(&["script"]);
        let job = cluster.job(1);
        assert_eq!(job.warnings(), [format!("B:USR1@3600 Status=NOT_ARMED Why={why}")]);

        let due = job.seconds_ahead(0);
        job.update(format!("TimeLimit={}s", 3600 + due));
        cluster.recording("script").wait_for_signals(["USR1"]);
        cluster.recording("script").assert_not_before("USR1", job.started(), due);
    }
}

#[test]
fn a_short_job_with_a_long_lead_is_never_warned() {
    let cluster = Cluster::start();
    let job = cluster.submit("--time=30m --signal=B:USR1@1h", "exec recorder script");
    cluster.wait_until_ready(&["script"]);
    assert_eq!(job.time_out(), "TIMEOUT 0:0");
    cluster.assert_signals(&["script"], &["TERM"]);
}

#[test]
fn a_step_is_told_when_its_own_warning_cannot_be_armed() {
    let cluster = Cluster::start();
    let job = cluster.submit(LONG_LIMIT, "crun --time=1m --signal=USR1@5m true");
    assert_eq!(job.result(), "COMPLETED 0:0");
    assert_has(&job.output(), "--signal=USR1@300 is not armed: its lead is longer");
}

/// The delay between the first warning's due time and its sending.
fn warning_delay(cluster: &Cluster) -> f64 {
    let warning = eventually(|| {
        let warning = cluster.job(1).show()["warnings"][0].clone();
        if warning["status"] == "SENT" { Ok(warning) } else { Err(warning.to_string()) }
    });
    let time = |key: &str| warning[key].as_str().unwrap().parse::<Timestamp>().unwrap();
    time("sent").duration_since(time("due")).as_secs_f64()
}

#[test]
fn a_lead_equal_to_the_limit_waits_at_launch_for_a_handler() {
    let cluster = Cluster::start();
    let ran = cluster.attempt(
        "cbatch --time=1h --signal=B:USR1@1h --wrap 'sleep 0.1; exec recorder script --exit-on 10'",
    );
    assert_has(&ran.err, "is due at once: its lead equals the time limit");
    let result = cluster.job(1).result();
    let was_received = cluster.recording("script").signals() == ["USR1"];
    // A busy machine may take more than the second that is allowed.
    assert!(was_received || warning_delay(&cluster) > 0.999, "{result}");
}

#[test]
fn a_lead_equal_to_the_limit_goes_after_a_second_without_a_handler() {
    let cluster = Cluster::start();
    let job = cluster.submit("--time=1h --signal=B:USR1@1h", "exec sleep 600");
    assert_eq!(job.result(), "FAILED 0:10");
    assert!(warning_delay(&cluster) > 0.999);
}

#[test]
fn a_warning_that_is_due_before_the_scripts_step_is_reported_to_reach_nobody() {
    let cluster = Cluster::start();
    let job = cluster.submit("--time=1h --signal=USR1@1h", "crun recorder task");
    cluster.recording("task").wait_until_ready();
    crate::harness::wait_until("the notice", || job.output().contains("USR1@3600 reached nobody"));
    assert_has(&job.output(), "--signal=B:USR1@3600");
    assert!(cluster.recording("task").signals().is_empty());
}

#[test]
fn a_lead_of_zero_goes_just_before_sigterm() {
    let cluster = Cluster::start();
    let job = cluster.submit(
        &format!("{LONG_LIMIT} --signal=B:USR1@0,USR2@0"),
        "crun recorder task & exec recorder script",
    );
    cluster.wait_until_ready(&["script", "task"]);
    let end = job.seconds_ahead(1);
    job.update(format!("TimeLimit={end}s"));
    assert_eq!(job.result(), "TIMEOUT 0:0");
    for (name, signal) in [("script", "USR1"), ("task", "USR2")] {
        cluster.assert_signals(&[name], &[signal, "TERM"]);
        cluster.recording(name).assert_not_before(signal, job.started(), end);
    }
}

/// The script answers its warning with a step.
const SAVES_IN_A_STEP: &str = "source traps.sh script; trap 'crun recorder saver &' USR1; idle";

#[test]
fn a_step_that_starts_after_the_warning_does_not_get_it() {
    let cluster = Cluster::start();
    let job = cluster.submit(&format!("{LONG_LIMIT} --signal=B:USR1@1h,USR2@1h"), SAVES_IN_A_STEP);
    cluster.wait_until_ready(&["script"]);
    job.update(format!("TimeLimit={}s", 3600 + job.seconds_ahead(0)));
    cluster.wait_until_ready(&["saver"]);
    job.time_out();
    cluster.assert_signals(&["saver"], &["TERM"]);
}

#[test]
fn a_step_that_starts_after_an_overdue_warning_gets_it_only_when_it_is_due_again() {
    let cluster = Cluster::start();
    let job = cluster.submit(&format!("{LONG_LIMIT} --signal=B:USR1@1h,USR2@1h"), SAVES_IN_A_STEP);
    cluster.wait_until_ready(&["script"]);
    job.warn_now();
    cluster.wait_until_ready(&["saver"]);
    assert_has(&job.update("TimeLimit=1h"), "USR2@3600 has been sent, and is not due again");
    cluster.run(format!("ccancel --signal=WINCH {job}"));
    cluster.recording("saver").wait_for_signals(["WINCH"]);

    job.update(format!("TimeLimit={}s", 3600 + job.seconds_ahead(1)));
    cluster.recording("saver").wait_for_signals(["WINCH", "USR2"]);
}
