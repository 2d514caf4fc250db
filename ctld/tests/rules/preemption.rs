//! Which jobs are preempted for a job of a higher tier, and what becomes of them.

use crane_model::job::TimeLimit;

use crate::harness::{Cluster, DONE, assert_start_order};

const PREEMPTED: &str = "PREEMPTED 0:0";

/// The partition `main` has the given settings. `urgent` is in a higher tier, and `peer` in the same.
fn tiers(main: &str) -> String {
    format!(
        "Partitions: [{{name: main, nodes: ALL, {main}}}, {{name: peer, nodes: ALL}}, \
         {{name: urgent, nodes: ALL, PriorityTier: 2}}]"
    )
}

#[test]
fn a_starving_job_does_not_take_back_the_nodes_that_it_was_preempted_from() {
    let cluster = Cluster::new(1, 1, &(tiers("PreemptMode: requeue") + "\nStarvationAge: 1s"));
    let victim = cluster.start("");
    cluster.advance("2s");

    cluster.start("-p urgent");
    assert_eq!(victim.runs(), ["REQUEUED Preempted", "PENDING Resources"]);
}

#[test]
fn a_job_that_is_not_to_be_requeued_ends_as_preempted() {
    for (mode, options) in [("cancel", "--requeue-on=timeout,exit:0"), ("requeue", "--no-requeue")]
    {
        let cluster = Cluster::new(1, 1, &tiers(&format!("PreemptMode: {mode}")));
        let victim = cluster.start(options);
        assert_eq!(cluster.submit_quick("-p urgent").result(), DONE);
        assert_eq!(victim.result(), PREEMPTED);
    }
}

#[test]
fn nothing_is_preempted_with_the_mode_off_or_by_the_same_tier() {
    for (mode, partition) in [("off", "urgent"), ("cancel", "peer")] {
        let cluster = Cluster::new(1, 1, &tiers(&format!("PreemptMode: {mode}")));
        let first = cluster.start("");
        let second = cluster.submit_quick(&format!("-p {partition}"));
        second.assert_waits("Resources");

        first.exit(0);
        assert_eq!([first.result(), second.result()], [DONE; 2]);
    }
}

#[test]
fn no_more_is_preempted_than_the_urgent_job_needs() {
    let cluster = Cluster::new(1, 4, &tiers("PreemptMode: cancel"));
    let jobs = ["-c 2", "-c 1", "-c 1"].map(|cpus| cluster.start(cpus));

    assert_eq!(cluster.submit_quick("-p urgent").result(), DONE);
    assert_eq!(jobs.map(|job| job.state()), ["RUNNING", "RUNNING", "PREEMPTED"]);
}

#[test]
fn nothing_is_preempted_for_a_job_that_still_could_not_start() {
    let cluster = Cluster::new(1, 2, &tiers("PreemptMode: cancel"));
    let [low, _] = ["", "-p peer"].map(|options| cluster.start(options));
    let urgent = cluster.submit_quick("-p urgent -c 2");
    urgent.assert_waits("Resources");
    assert!(low.state() == "RUNNING" && !low.is_being_preempted());

    cluster.cancel("2");
    assert_eq!([low.result(), urgent.result()], [PREEMPTED, DONE]);
}

#[test]
fn what_is_freed_is_kept_for_the_urgent_job_even_across_a_restart() {
    let cluster = Cluster::new(3, 1, &tiers("PreemptMode: requeue, GraceTime: 1h"));
    let [oldest, quick, slow] = [(); 3].map(|()| {
        cluster.advance("1s");
        cluster.start("--signal=B:USR1@1h")
    });
    let urgent = cluster.submit_quick("-p urgent -N 2");
    assert!(quick.is_being_preempted());
    quick.exit(0);
    assert_eq!(quick.state(), "PENDING");

    cluster.restart();
    slow.exit(0);
    assert_eq!(urgent.result(), DONE);
    for victim in [quick, slow] {
        assert_start_order(&[urgent, victim]);
        victim.exit(0);
        assert_eq!(victim.result(), DONE);
    }
    assert_eq!(oldest.runs(), ["RUNNING None"]);
    assert!(!oldest.is_being_preempted());
}

#[test]
fn a_cancel_during_the_grace_time_wins_over_the_requeue() {
    let cluster = Cluster::new(1, 1, &tiers("PreemptMode: requeue, GraceTime: 1h"));
    let victim = cluster.start("--signal=B:USR1@1h");
    let urgent = cluster.submit_quick("-p urgent");
    assert!(victim.is_being_preempted());

    cluster.cancel("1");
    assert_eq!([victim.result(), urgent.result()], ["CANCELLED 0:0", DONE]);
}

#[test]
fn room_is_made_for_as_many_tasks_of_an_array_as_may_run() {
    let cluster = Cluster::new(1, 3, &tiers("PreemptMode: cancel"));
    let jobs = [(); 3].map(|()| cluster.start(""));
    cluster.submit("-p urgent --array=0-9%2");

    assert_eq!(["4_0", "4_1"].map(|task| cluster.job(task).state()), ["RUNNING"; 2]);
    assert_eq!(jobs.map(|job| job.state()), ["RUNNING", "PREEMPTED", "PREEMPTED"]);
}

#[test]
fn a_node_that_does_not_reconnect_after_a_restart_only_delays_a_preemption() {
    let cluster = Cluster::new(2, 1, &tiers("PreemptMode: cancel"));
    let victim = cluster.start("");
    cluster.restart_without(&["n2"]);
    let urgent = cluster.submit_quick("-p urgent");

    cluster.advance("9s");
    assert_eq!([victim.state(), urgent.state()], ["RUNNING", "PENDING"]);
    cluster.advance("1s");
    assert_eq!([victim.result(), urgent.result()], [PREEMPTED, DONE]);
}

#[test]
fn a_job_that_was_extended_past_the_partitions_limit_runs_again_within_it() {
    let cluster = Cluster::new(1, 1, &tiers("PreemptMode: requeue, MaxTime: 10m"));
    let victim = cluster.start("");
    victim.set_time_limit("20m");
    assert_eq!(cluster.submit_quick("-p urgent").result(), DONE);

    assert_eq!(victim.runs(), ["REQUEUED Preempted", "RUNNING None"]);
    assert_eq!(victim.time_limit(), TimeLimit::Seconds(600));
}

#[test]
fn a_job_of_several_partitions_preempts_in_whichever_it_can() {
    let cluster = Cluster::new(
        2,
        1,
        "Partitions: [{name: main, nodes: n2, PreemptMode: cancel}, \
         {name: high, nodes: n2, PriorityTier: 2}, {name: top, nodes: n1, PriorityTier: 3}]",
    );
    let [spared, victim] = ["-p top", ""].map(|options| cluster.start(options));

    assert_eq!(cluster.submit_quick("-p top,high").result(), DONE);
    assert_eq!([spared.state(), victim.state()], ["RUNNING", "PREEMPTED"]);
}

#[test]
fn a_job_that_is_leaving_slowly_is_preempted_all_the_same() {
    let cluster = Cluster::new(2, 1, &tiers("PreemptMode: requeue, GraceTime: 10"));
    let evicted = cluster.start("-N 2");
    cluster.evict("n1", "1h");
    let urgent = cluster.submit("-p urgent");
    cluster.advance("10s");
    assert_eq!([evicted.state(), urgent.state()], ["PENDING", "RUNNING"]);

    let cluster = Cluster::new(1, 1, &tiers("PreemptMode: requeue, GraceTime: 10"));
    let in_overtime = cluster.start("-t 1h --time-max=9h --signal=B:USR1@10m");
    cluster.advance("2h");
    cluster.submit("");
    let urgent = cluster.submit("-p urgent");
    cluster.advance("10s");
    assert_eq!([in_overtime.runs()[0].as_str(), urgent.state()], ["REQUEUED Preempted", "RUNNING"]);
}
