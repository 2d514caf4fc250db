//! Jobs of a higher tier that take the place of others.

use jiff::Timestamp;
use nix::sys::signal::Signal;
use serde_json::Value;

use crate::harness::{Cluster, Job, LONG_LIMIT, assert_has, wait_until};

/// Each run records its signals in `JOB.RUN`.
const RECORD: &str = "exec recorder $CRANE_JOB_ID.$CRANE_RESTART_COUNT";

/// `main` has the given settings. `urgent` is above it, and `peer` beside it.
fn tiers(options: &str, main: &str) -> Cluster {
    Cluster::with(&format!(
        "{options} --set 'Partitions=[{{name: main, nodes: ALL, {main}}}, \
         {{name: peer, nodes: ALL}}, {{name: urgent, nodes: ALL, PriorityTier: 2}}]'"
    ))
}

fn running<'a>(cluster: &'a Cluster, options: &str) -> Job<'a> {
    let job = cluster.submit(options, RECORD);
    cluster.wait_until_ready(&[&format!("{job}.0")]);
    job
}

#[test]
fn a_preempted_job_is_requeued_and_runs_again_after_the_urgent_one() {
    let cluster = tiers("--cpus 1", "PreemptMode: requeue");
    let victim = running(&cluster, "");
    let urgent = cluster.submit("-p urgent", "await go");
    urgent.wait_for_state("RUNNING");
    cluster.assert_signals(&["1.0"], &["TERM"]);
    assert_eq!(victim.runs(), ["REQUEUED Preempted", "PENDING Resources"]);
    assert_has(&victim.output(), "DUE TO PREEMPTION");
    assert_has(&cluster.run("ccontrol show job 1"), "For=2");
    cluster.write("go", "\n");
    cluster.wait_until_ready(&["1.1"]);
}

#[test]
fn an_old_job_does_not_take_back_the_nodes_that_it_was_evicted_from() {
    let cluster = tiers("--cpus 1 --set StarvationAge=1s", "PreemptMode: requeue");
    let victim = running(&cluster, "");
    wait_until("the job to be old", || victim.elapsed() > 1.0);
    cluster.submit("-p urgent", "await go").wait_for_state("RUNNING");
    assert_eq!(victim.runs(), ["REQUEUED Preempted", "PENDING Resources"]);
}

#[test]
fn a_job_that_is_not_to_be_requeued_ends_as_preempted() {
    for (mode, options) in [("cancel", "--requeue-on=timeout,exit:0"), ("requeue", "--no-requeue")]
    {
        let cluster = tiers("--cpus 1", &format!("PreemptMode: {mode}"));
        let victim = running(&cluster, options);
        cluster.run("crun -p urgent true");
        assert_eq!(victim.result(), "PREEMPTED 0:0");
    }
}

#[test]
fn a_preempted_crun_fails_and_is_not_requeued() {
    let cluster = tiers("--cpus 1", "PreemptMode: requeue");
    let crun = cluster.spawn("crun sh -c 'echo >started; exec sleep 600'");
    cluster.wait_for_file("started");
    cluster.run("crun -p urgent true");
    assert_ne!(crun.exit_code(), 0);
    assert_eq!(cluster.job(1).runs(), ["PREEMPTED Preempted"]);
}

#[test]
fn nothing_is_preempted_with_the_mode_off_or_by_the_same_tier() {
    for (mode, partition) in [("off", "urgent"), ("cancel", "peer")] {
        let cluster = tiers("--cpus 1", &format!("PreemptMode: {mode}"));
        let first = cluster.submit("", "await go");
        first.wait_for_state("RUNNING");
        let second = cluster.submit(&format!("-p {partition}"), "true");
        second.wait_for_reason("Resources");
        cluster.write("go", "\n");
        assert_eq!([first.result(), second.result()], ["COMPLETED 0:0"; 2]);
    }
}

#[test]
fn every_unsent_warning_is_armed_and_the_grace_is_given_in_full() {
    let cluster = tiers("--cpus 1", "PreemptMode: cancel, GraceTime: 3");
    // With no limit, neither is armed at launch.
    let victim = running(&cluster, "--signal=B:USR1@1h,B:USR2@1");
    let before = Timestamp::now();
    cluster.submit("-p urgent", "exec recorder urgent");
    cluster.wait_until_ready(&["urgent"]);
    let recording = cluster.recording("1.0");
    assert_eq!(recording.signals(), ["USR1", "USR2", "TERM"]);
    recording.assert_not_before("USR2", before, 2);
    recording.assert_not_before("TERM", before, 3);
    assert_eq!(victim.result(), "PREEMPTED 0:0");
    assert!(victim.show()["time_limit"].is_null());
}

#[test]
fn a_grace_never_takes_a_job_past_its_limit() {
    let cluster = tiers("--cpus 1", "PreemptMode: cancel, GraceTime: 1h");
    let victim = running(&cluster, &format!("{LONG_LIMIT} --signal=B:USR1@1"));
    victim.update(format!("TimeLimit={}s", victim.seconds_ahead(3)));
    assert_eq!(cluster.submit("-p urgent", "true").result(), "COMPLETED 0:0");
    cluster.assert_signals(&["1.0"], &["USR1", "TERM"]);
}

#[test]
fn a_suspended_job_is_resumed_to_hear_that_it_is_preempted_and_may_leave_early() {
    let cluster = tiers("--cpus 1", "PreemptMode: requeue, GraceTime: 1h");
    let victim = cluster.submit(
        "--signal=B:USR1@1h",
        r#"((CRANE_RESTART_COUNT)) && exit
           source traps.sh script; trap 'cp "$CRANE_JOB_STATUS" status; exit 0' USR1; idle"#,
    );
    cluster.wait_until_ready(&["script"]);
    cluster.run(format!("ccontrol suspend {victim}"));
    let before = Timestamp::now().as_second();
    assert_eq!(cluster.submit("-p urgent", "true").result(), "COMPLETED 0:0");
    let status: Value = serde_json::from_str(&cluster.read("status")).unwrap();
    assert_eq!(status["reason"], "preempted");
    assert!(status["end_time"].as_f64().unwrap() >= (before + 3600) as f64, "{status}");
    victim.result();
    assert_eq!(victim.runs(), ["REQUEUED Preempted", "COMPLETED None"]);
}

#[test]
fn common_steps_get_sigterm_at_the_start_of_the_grace_only_if_there_is_no_warning() {
    for (options, signal) in [("", "TERM"), ("--signal=USR1@1h", "USR1")] {
        let cluster = tiers("--cpus 1", "PreemptMode: cancel, GraceTime: 1h");
        let victim = cluster.submit(options, "crun recorder task & await go");
        cluster.wait_until_ready(&["task"]);
        let urgent = cluster.submit("-p urgent", "true");
        cluster.recording("task").wait_for_signals([signal]);
        assert_eq!([victim.field("state"), urgent.field("state")], ["RUNNING", "PENDING"]);
        cluster.assert_signals(&["task"], &[signal]);
        cluster.write("go", "\n");
        assert_eq!([victim.result(), urgent.result()], ["PREEMPTED 0:0", "COMPLETED 0:0"]);
    }
}

#[test]
fn only_as_much_work_as_will_do_is_evicted() {
    let cluster = tiers("--cpus 4", "PreemptMode: cancel");
    let jobs = ["-c2", "-c1", "-c1"].map(|cpus| running(&cluster, cpus));
    cluster.run("crun -p urgent true");
    let states = jobs.each_ref().map(|job| job.field("state"));
    assert_eq!(states, ["RUNNING", "RUNNING", "PREEMPTED"]);
}

#[test]
fn nothing_is_evicted_for_a_job_that_still_could_not_start() {
    let cluster = tiers("--cpus 2", "PreemptMode: cancel");
    let [low, _] = ["", "-p peer"].map(|options| running(&cluster, options));
    let urgent = cluster.submit("-p urgent -c2", "true");
    urgent.wait_for_reason("Resources");
    assert!(!cluster.run("ccontrol show job 1").contains("Preempted"));
    cluster.run("ccancel 2");
    assert_eq!([low.result(), urgent.result()], ["PREEMPTED 0:0", "COMPLETED 0:0"]);
}

#[test]
fn what_is_freed_is_kept_for_the_urgent_job_even_across_a_restart() {
    let cluster = tiers("--nodes 3 --cpus 1", "PreemptMode: requeue, GraceTime: 1h");
    let body = "((CRANE_RESTART_COUNT)) && exec cat marker
        source traps.sh job$CRANE_JOB_ID; note READY; await go$CRANE_JOB_ID";
    let oldest = running(&cluster, "--signal=B:USR1@1h");
    let [quick, slow] = [(); 2].map(|()| cluster.submit("--signal=B:USR1@1h", body));
    cluster.wait_until_ready(&["job2", "job3"]);
    let urgent = cluster.submit("-p urgent -N2", "echo urgent >marker");
    assert_has(&cluster.run(format!("ccontrol show job {quick}")), "Preempted");
    cluster.write("go2", "\n");
    quick.wait_for_state("PENDING");
    cluster.kill("cranectld");
    cluster.kill("craned-n3");
    cluster.up();
    cluster.write("go3", "\n");
    assert_eq!([urgent.result(), quick.result(), slow.result()], ["COMPLETED 0:0"; 3]);
    assert_eq!(oldest.runs(), ["RUNNING None"]);
    cluster.assert_signals(&["1.0"], &[]);
}

#[test]
fn a_cancel_during_the_grace_wins_over_the_requeue() {
    let cluster = tiers("--cpus 1", "PreemptMode: requeue, GraceTime: 1h");
    let victim = running(&cluster, "--signal=B:USR1@1h");
    let urgent = cluster.submit("-p urgent", "true");
    cluster.recording("1.0").wait_for_signals(["USR1"]);
    cluster.run(format!("ccancel {victim}"));
    assert_eq!([victim.result(), urgent.result()], ["CANCELLED 0:0", "COMPLETED 0:0"]);
}

#[test]
fn room_is_made_for_as_many_tasks_of_an_array_as_may_run() {
    let cluster = tiers("--cpus 3", "PreemptMode: cancel");
    let jobs = [(); 3].map(|()| running(&cluster, ""));
    cluster.submit("-p urgent --array=0-9%2", "exec recorder task$SLURM_ARRAY_TASK_ID");
    cluster.wait_until_ready(&["task0", "task1"]);
    assert_eq!(jobs.map(|job| job.field("state")), ["RUNNING", "PREEMPTED", "PREEMPTED"]);
}

#[test]
fn a_node_that_stays_away_after_a_restart_only_delays_a_preemption() {
    let cluster = tiers("--nodes 2 --cpus 1", "PreemptMode: cancel");
    let victim = running(&cluster, "");
    cluster.signal("craned-n2", Signal::SIGSTOP);
    cluster.kill("cranectld");
    let before = Timestamp::now();
    let _up = cluster.spawn("crane up --dir \"$DIR\"");
    wait_until("the controller to answer", || cluster.attempt("cinfo").code == 0);
    assert_eq!(cluster.submit("-p urgent", "true").result(), "COMPLETED 0:0");
    assert_eq!(victim.result(), "PREEMPTED 0:0");
    cluster.recording("1.0").assert_not_before("TERM", before, 10);
}

#[test]
fn a_job_that_was_extended_past_the_partitions_limit_runs_again_within_it() {
    let cluster = tiers("--cpus 1", "PreemptMode: requeue, MaxTime: 10m");
    let victim = running(&cluster, "");
    cluster.run("ccontrol update JobId=1 TimeLimit=20m; cbatch --wait -p urgent --wrap true");
    cluster.wait_until_ready(&["1.1"]);
    assert_eq!(victim.show()["time_limit"], 600.0);
}

#[test]
fn a_job_of_several_partitions_preempts_in_whichever_it_can() {
    let cluster = Cluster::with(
        "--nodes 2 --cpus 1 --set 'Partitions=[{name: main, nodes: n2, PreemptMode: cancel}, \
         {name: high, nodes: n2, PriorityTier: 2}, {name: top, nodes: n1, PriorityTier: 3}]'",
    );
    let (spared, victim) = (running(&cluster, "-p top"), running(&cluster, ""));
    assert_eq!(cluster.submit("-p top,high", "true").result(), "COMPLETED 0:0");
    assert_eq!([spared.field("state"), victim.field("state")], ["RUNNING", "PREEMPTED"]);
}
