//! What `ccontrol show job`, a job's output and `$CRANE_JOB_STATUS` say of warnings and ends.

use std::fs::File;
use std::io::read_to_string;

use jiff::Timestamp;
use serde_json::Value;

use crate::harness::{Cluster, Job, LONG_LIMIT, assert_has, wait_until};

#[track_caller]
fn assert_said_once(job: &Job, words: &str) {
    assert_eq!(job.output().matches(words).count(), 1, "{words:?} in:\n{}", job.output());
}

#[test]
fn show_job_gives_each_warnings_due_time_and_then_its_sending_and_reach() {
    let cluster = Cluster::with("--nodes 2 --cpus 1");
    let job = cluster.submit(
        &format!("-N2 {LONG_LIMIT} --signal=USR1@1h,USR2@5h"),
        "crun bash -c 'recorder child$CRANE_PROCID & exec recorder task$CRANE_PROCID'",
    );
    cluster.wait_until_ready(&["task0", "task1", "child0", "child1"]);
    let unarmed = "USR2@18000 Status=NOT_ARMED Why=LeadLongerThanLimit";
    let after_start = |key: &str| {
        let time: Timestamp = job.show()["warnings"][0][key].as_str().unwrap().parse().unwrap();
        time.duration_since(job.started()).as_secs_f64()
    };
    assert_eq!(job.warnings(), ["USR1@3600 Status=ARMED", unarmed]);
    assert!((3600.0..3660.0).contains(&after_start("due")));

    let due = job.seconds_ahead(0);
    job.update(format!("TimeLimit={}s", 3600 + due));
    wait_until("every node to report", || job.warnings()[0].ends_with("Reached=4"));
    assert!(after_start("due") >= due as f64 && after_start("sent") >= after_start("due"));
    job.time_out();
    assert_eq!(job.warnings(), ["USR1@3600 Status=SENT Reached=4", unarmed]);
}

#[test]
fn a_warning_that_misses_a_program_run_directly_names_the_flag() {
    let cluster = Cluster::start();
    let job = cluster.submit(&format!("{LONG_LIMIT} --signal=USR1@1h"), "recorder program; true");
    cluster.wait_until_ready(&["program"]);
    job.warn_now();
    job.time_out();
    cluster.assert_signals(&["program"], &["TERM"]);
    assert_said_once(&job, "the warning USR1@3600 reached nobody");
    assert_said_once(&job, "use --signal=A:USR1@3600");
    assert_eq!(job.warnings(), ["USR1@3600 Status=SENT Reached=0"]);
}

#[test]
fn a_warning_that_nothing_handles_kills_nothing_and_says_so_in_the_error_output() {
    let cluster = Cluster::start();
    let job = cluster
        .submit(&format!("{LONG_LIMIT} --signal=USR1@1h -e errors"), "echo >ready; sleep 600");
    cluster.wait_for_file("ready");
    job.warn_now();
    assert_eq!(job.time_out(), "TIMEOUT 0:15");
    assert_has(&cluster.read("errors"), "reached nobody: no step is running and nothing handles");
    assert_eq!(job.output(), "");
}

#[test]
fn a_warning_that_kills_the_script_says_so() {
    let cluster = Cluster::start();
    for (name, prelude) in [("plain", ""), ("catch-all", "trap 'echo cleaning up' EXIT")] {
        let script = format!("{prelude}\nsleep 600 & echo >{name}; wait");
        let job = cluster.submit(&format!("{LONG_LIMIT} --signal=B:USR1@1h"), &script);
        cluster.wait_for_file(name);
        job.warn_now();
        assert_eq!(job.result(), "FAILED 0:10");
        assert_said_once(&job, "the warning B:USR1@3600 killed the script, which had no handler");
    }
}

#[test]
fn a_warning_that_kills_tasks_on_several_nodes_names_a_task_once() {
    let cluster = Cluster::with("--nodes 2 --cpus 1");
    let job = cluster.submit(
        &format!("-N2 {LONG_LIMIT} --signal=USR1@1h"),
        "crun bash -c 'echo >ready$CRANE_PROCID; exec sleep 600'",
    );
    cluster.wait_for_file("ready0");
    cluster.wait_for_file("ready1");
    job.warn_now();
    assert_eq!(job.result(), "FAILED 138:0");
    assert_said_once(&job, "the warning USR1@3600 killed task ");
}

#[test]
fn b_is_sent_while_the_script_waits_on_a_foreground_command() {
    let cluster = Cluster::start();
    let job = cluster.submit(
        &format!("{LONG_LIMIT} --signal=B:USR1@1h"),
        "source traps.sh script; bash -c 'echo >ready; await go'; true",
    );
    cluster.wait_for_file("ready");
    job.warn_now();
    wait_until("the warning", || job.warnings() == ["B:USR1@3600 Status=SENT Reached=1"]);
    cluster.assert_signals(&["script"], &[]);
    cluster.write("go", "\n");
    assert_eq!(job.result(), "COMPLETED 0:0");
    cluster.assert_signals(&["script"], &["USR1"]);
}

#[test]
fn the_status_file_on_each_node_is_replaced_on_every_change() {
    let cluster = Cluster::with("--nodes 2 --cpus 1");
    let job = cluster.submit(
        &format!("-N2 {LONG_LIMIT}"),
        "echo $CRANE_JOB_STATUS >script
         crun bash -c 'echo $CRANE_JOB_STATUS >task$CRANE_PROCID; exec sleep 600'",
    );
    let paths = ["script", "task0", "task1"].map(|name| cluster.wait_for_file(name));
    let open = || paths.each_ref().map(|path| File::open(path).unwrap());
    let status =
        |file: File| serde_json::from_str::<Value>(&read_to_string(file).unwrap()).unwrap();
    let start = job.started().as_duration().as_secs_f64();
    let assert_ends_after = |files: [File; 3], limit: f64| {
        for status in files.map(status) {
            let end = status["end_time"].as_f64().unwrap() - start;
            assert!((limit..limit + 60.0).contains(&end), "{status}");
            assert_eq!(status["reason"], "time_limit");
        }
    };
    let opened_before = open();
    job.update("TimeLimit=3h");
    assert_ends_after(open(), 10_800.0);
    assert_ends_after(opened_before, 7200.0);
    job.update("TimeLimit=UNLIMITED");
    assert!(open().map(status).iter().all(|status| status["end_time"].is_null()));
}

#[test]
fn a_handler_can_tell_a_time_limit_from_a_cancel() {
    let cluster = Cluster::start();
    for (id, command, reason) in [
        (1, "ccontrol update JobId=1 TimeLimit=30m", "time_limit"),
        (2, "ccancel --graceful 2", "cancelled"),
        (3, "ccancel 3", "cancelled"),
    ] {
        let job = cluster.submit(
            &format!("{LONG_LIMIT} --signal=B:USR1@1h"),
            r#"source traps.sh script$CRANE_JOB_ID
               trap 'echo "$(<$CRANE_JOB_STATUS)" >status; exit' USR1 TERM
               idle"#,
        );
        cluster.wait_until_ready(&[&format!("script{id}")]);
        cluster.run(command);
        job.result();
        let status: Value = serde_json::from_str(&cluster.read("status")).unwrap();
        assert_eq!((&status["job_id"], &status["reason"]), (&id.into(), &reason.into()));
    }
}

#[test]
fn tasks_inherit_no_signal_state_and_no_descriptors_from_the_daemons() {
    let cluster = Cluster::start();
    cluster.kill("craned-n1");
    cluster.run("trap '' HUP INT QUIT USR1 PIPE RTMIN; crane up --dir \"$DIR\" 7</dev/null");
    let clean = "SigBlk:\t0000000000000000\nSigIgn:\t0000000000000000";
    let lines = |status: String| {
        let masks =
            status.lines().filter(|line| line.starts_with("SigBlk") || line.starts_with("SigIgn"));
        masks.collect::<Vec<_>>().join("\n")
    };
    assert_eq!(lines(cluster.run("crun cat /proc/self/status")), clean);
    // The fourth is the one that ls reads the directory with.
    assert_eq!(cluster.run("crun ls /proc/self/fd"), "0\n1\n2\n3");

    cluster.write("signals", "#!/bin/cat /proc/self/status\n");
    cluster.run("cbatch --wait signals; cbatch --wait --wrap 'exec ls /proc/self/fd'");
    assert_eq!(lines(cluster.job(3).output()), clean);
    assert_eq!(cluster.job(4).output(), "0\n1\n2\n3\n");
}
