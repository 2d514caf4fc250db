//! How a job ends: at its limit, by itself, and by ccancel.

use jiff::Timestamp;

use crate::harness::{Cluster, Job, LONG_LIMIT, assert_has, wait_until};

#[test]
fn the_end_is_one_sigcont_and_one_sigterm_for_everyone_and_then_sigkill() {
    let cluster = Cluster::with("--nodes 2 --cpus 1 --set KillWait=3");
    let job = cluster.submit(
        &format!("-N2 {LONG_LIMIT}"),
        "(setsid recorder orphan --survive-term & echo $! >pid)
         crun bash -c 'exec recorder task$CRANE_PROCID --survive-term' &
         exec recorder script --survive-term",
    );
    let everyone = ["script", "orphan", "task0", "task1"];
    cluster.wait_until_ready(&everyone);
    let (orphan, cut) = (cluster.process("pid"), Timestamp::now());
    assert_eq!(job.time_out(), "TIMEOUT 0:9");
    assert!(Timestamp::now().duration_since(cut).as_secs() >= 3);
    assert!(!orphan.is_alive());
    cluster.assert_signals(&everyone, &["TERM"]);
    for name in everyone {
        assert_eq!(cluster.recording(name).times("CONT").len(), 1, "{name}");
    }
    assert_has(&job.output(), "*** JOB 1 ON n1 CANCELLED AT ");
    assert_has(&job.output(), " DUE TO TIME LIMIT ***");
}

#[test]
fn over_time_limit_delays_sigterm_and_not_the_warning() {
    let cluster = Cluster::with("--set OverTimeLimit=1h");
    let job = cluster.submit(&format!("{LONG_LIMIT} --signal=B:USR1@0"), "exec recorder script");
    cluster.wait_until_ready(&["script"]);
    job.update("TimeLimit=1s");
    cluster.recording("script").wait_for_signals(["USR1"]);
    assert_eq!(job.field("state"), "RUNNING");
}

#[test]
fn over_time_limit_runs_out_too() {
    let cluster = Cluster::with("--set OverTimeLimit=2s");
    let job = cluster.submit(LONG_LIMIT, "exec recorder script");
    cluster.wait_until_ready(&["script"]);
    assert_eq!(job.time_out(), "TIMEOUT 0:0");
    cluster.recording("script").assert_not_before("TERM", job.started(), 3);
}

#[test]
fn a_job_that_traps_sigterm_at_its_limit_is_a_timeout_whatever_it_exits_with() {
    let cluster = Cluster::start();
    for code in [0, 3] {
        let name = format!("script{code}");
        let script = format!("source traps.sh {name}; trap 'exit {code}' TERM; idle");
        let job = cluster.submit(LONG_LIMIT, &script);
        cluster.wait_until_ready(&[&name]);
        assert_eq!(job.time_out(), format!("TIMEOUT {code}:0"));
    }
}

#[test]
fn a_job_that_exits_after_its_warning_is_judged_by_its_exit_code() {
    let cluster = Cluster::start();
    for (code, result) in [(0, "COMPLETED 0:0"), (3, "FAILED 3:0")] {
        let name = format!("script{code}");
        let script = format!("source traps.sh {name}; trap 'exit {code}' USR1; idle");
        let job = cluster.submit(&format!("{LONG_LIMIT} --signal=B:USR1@1h"), &script);
        cluster.wait_until_ready(&[&name]);
        job.warn_now();
        assert_eq!(job.result(), result);
    }
}

#[test]
fn a_child_that_is_still_saving_when_a_trap_ends_the_script_gets_sigterm_and_time() {
    let cluster = Cluster::with("--set KillWait=600");
    let job = cluster.submit(
        &format!("{LONG_LIMIT} --signal=B:USR1@1h"),
        "trap : USR1; recorder saver --survive-term --exit-on 1 & sleep 600 & echo >ready; wait $!",
    );
    cluster.wait_until_ready(&["saver"]);
    cluster.wait_for_file("ready");
    job.warn_now();
    cluster.recording("saver").wait_for_signals(["TERM"]);
    job.wait_for_state("COMPLETING");
    cluster.run(format!("ccancel --full --signal=HUP {job}"));
    assert_eq!(job.result(), "FAILED 138:0");
    assert_has(&job.output(), "the script ended and left 2 processes running (recorder, sleep)");
}

#[test]
fn the_next_job_starts_only_when_a_detached_process_has_been_killed() {
    let cluster = Cluster::with("--cpus 1");
    let first =
        cluster.submit("", "(setsid recorder orphan --survive-term & echo $! >pid); await orphan");
    let second = cluster.submit("", "test ! -e /proc/$(cat pid)");
    assert_eq!(first.result(), "COMPLETED 0:0");
    assert_eq!(second.result(), "COMPLETED 0:0");
    cluster.assert_signals(&["orphan"], &["TERM"]);
}

#[test]
fn a_step_that_a_finished_script_leaves_running_is_ended_unwarned() {
    let cluster = Cluster::start();
    let job = cluster
        .submit(&format!("{LONG_LIMIT} --signal=USR1@1h"), "crun recorder task & await task");
    assert_eq!(job.result(), "COMPLETED 0:0");
    assert_eq!(job.steps(), ["0 CANCELLED 0:0", "batch COMPLETED 0:0"]);
    cluster.assert_signals(&["task"], &["TERM"]);
}

#[test]
fn a_finished_steps_timers_die_with_it() {
    let cluster = Cluster::start();
    let job = cluster.submit(
        LONG_LIMIT,
        "crun --signal=USR1@1h bash -c 'echo $PPID >supervisor; await go'; crun recorder next",
    );
    let supervisor = cluster.process("supervisor");
    cluster.write("go", "\n");
    cluster.wait_until_ready(&["next"]);
    wait_until("the first step's supervisor to exit", || !supervisor.is_alive());
    job.warn_now();
    job.time_out();
    cluster.assert_signals(&["next"], &["TERM"]);
    assert_eq!(job.warnings(), ["USR1@3600 Step=0 Status=NOT_ARMED Why=EndedFirst"]);
}

const EVERYONE: &[&str] = &["script", "program", "task0", "task1"];

/// A script that runs a program, and then steps 0 and 1.
fn busy_job<'a>(cluster: &'a Cluster, options: &str) -> Job<'a> {
    let job = cluster.submit(
        &format!("-n2 {options}"),
        "recorder program & crun -n1 recorder task0 & await task0
         crun -n1 recorder task1 & exec recorder script",
    );
    cluster.wait_until_ready(EVERYONE);
    job
}

#[test]
fn a_plain_cancel_sends_no_warning() {
    let cluster = Cluster::start();
    let job = busy_job(&cluster, &format!("{LONG_LIMIT} --signal=A:USR1@1h"));
    cluster.run(format!("ccancel {job}"));
    assert_eq!(job.result(), "CANCELLED 0:0");
    cluster.assert_signals(EVERYONE, &["TERM"]);
}

#[test]
fn cancelling_a_suspended_job_lets_it_handle_sigterm() {
    let cluster = Cluster::start();
    let job = busy_job(&cluster, "");
    cluster.run(format!("ccontrol suspend {job}; ccancel {job}"));
    assert_eq!(job.result(), "CANCELLED 0:0");
    cluster.assert_signals(EVERYONE, &["TERM"]);
}

#[test]
fn cancelling_a_step_leaves_the_rest_of_the_job_running() {
    let cluster = Cluster::start();
    let job = busy_job(&cluster, "");
    cluster.run(format!("ccancel {job}.0"));
    wait_until("the step to end", || job.steps()[0] == "0 CANCELLED 0:0");
    cluster.assert_signals(&["task0"], &["TERM"]);
    cluster.assert_signals(&["script", "program", "task1"], &[]);
    assert_eq!(job.field("state"), "RUNNING");
}

#[test]
fn ccancel_signals_the_steps_the_script_everything_or_one_step() {
    for (options, target, reached) in [
        ("", "1", &["task0", "task1"][..]),
        ("--batch", "1", &["script"]),
        ("--full", "1", EVERYONE),
        ("", "1.1", &["task1"]),
    ] {
        let cluster = Cluster::start();
        let job = busy_job(&cluster, "");
        cluster.run(format!("ccancel --signal=USR1 {options} {target}"));
        reached.iter().for_each(|name| cluster.recording(name).wait_for_signals(["USR1"]));
        cluster.run(format!("ccancel {job}"));
        job.result();
        for name in EVERYONE {
            let expected = if reached.contains(name) { &["USR1", "TERM"][..] } else { &["TERM"] };
            assert_eq!(cluster.recording(name).signals(), expected, "{options} {target}: {name}");
        }
    }
}

#[test]
fn a_graceful_cancel_ends_the_job_after_its_longest_lead_and_keeps_its_limit() {
    let cluster = Cluster::start();
    let job = busy_job(&cluster, &format!("{LONG_LIMIT} --signal=A:USR1@2,A:USR2@1"));
    let cancelled = Timestamp::now();
    cluster.run(format!("ccancel --graceful {job}"));
    assert_eq!(job.result(), "CANCELLED 0:0");
    assert_eq!(job.show()["time_limit"], 7200.0);
    cluster.assert_signals(EVERYONE, &["USR1", "USR2", "TERM"]);
    for name in EVERYONE {
        cluster.recording(name).assert_not_before("USR2", cancelled, 1);
        cluster.recording(name).assert_not_before("TERM", cancelled, 2);
    }
}

#[test]
fn a_graceful_cancel_arms_a_warning_that_had_no_limit_to_follow() {
    let cluster = Cluster::start();
    let job = cluster.submit("--signal=B:USR1@1h", "exec recorder script --exit-on 10");
    cluster.wait_until_ready(&["script"]);
    cluster.run(format!("ccancel --graceful {job}"));
    assert_eq!(job.result(), "CANCELLED 0:0");
    cluster.assert_signals(&["script"], &["USR1"]);
}

#[test]
fn a_graceful_cancel_never_makes_the_end_later() {
    let cluster = Cluster::start();
    let job = cluster.submit("--time=30m --signal=B:USR1@1h", "exec recorder script");
    cluster.wait_until_ready(&["script"]);
    cluster.run(format!("ccancel --graceful {job}"));
    cluster.recording("script").wait_for_signals(["USR1"]);
    assert!(job.show()["time_left"].as_f64().unwrap() <= 1800.0);
}

#[test]
fn a_graceful_cancel_does_not_repeat_a_warning_that_was_sent() {
    let cluster = Cluster::start();
    let job = cluster.submit(&format!("{LONG_LIMIT} --signal=B:USR1@1h"), "exec recorder script");
    cluster.wait_until_ready(&["script"]);
    job.update("TimeLimit=1h");
    cluster.recording("script").wait_for_signals(["USR1"]);
    cluster.run(format!("ccancel --graceful {job}; ccancel {job}"));
    assert_eq!(job.result(), "CANCELLED 0:0");
    cluster.assert_signals(&["script"], &["USR1", "TERM"]);
}

#[test]
fn a_graceful_cancel_resumes_a_suspended_job() {
    let cluster = Cluster::start();
    let job = busy_job(&cluster, &format!("{LONG_LIMIT} --signal=A:USR1@1h"));
    cluster.run(format!("ccontrol suspend {job}; ccancel --graceful {job}"));
    EVERYONE.iter().for_each(|name| cluster.recording(name).wait_for_signals(["USR1"]));
    assert_eq!(job.field("state"), "RUNNING");
}

#[test]
fn a_graceful_cancel_of_a_job_without_warnings_ends_it_at_once() {
    let cluster = Cluster::start();
    let job = cluster.submit(LONG_LIMIT, "exec recorder script");
    cluster.wait_until_ready(&["script"]);
    assert_has(&cluster.attempt(format!("ccancel --graceful {job}")).err, "no warning to wait for");
    assert_eq!(job.result(), "CANCELLED 0:0");
}
