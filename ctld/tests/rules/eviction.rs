//! Jobs whose node is going away, and jobs that are parked.

use crane_model::api::{Change, LimitChange};

use crate::harness::{Cluster, DONE};

#[test]
fn an_evicted_job_ends_on_time_and_is_requeued_ahead_of_younger_jobs() {
    let cluster = Cluster::new(1, 1, "");
    let evicted = cluster.start("");
    cluster.advance("1h");
    let younger = cluster.submit("");
    cluster.evict("n1", "2m");
    cluster.advance("119s");
    assert_eq!(evicted.runs(), ["RUNNING Evicted"]);

    cluster.advance("1h");
    assert_eq!((evicted.runs()[0].as_str(), evicted.run_times()), ("REQUEUED Evicted", vec![3720]));
    cluster.resume("n1");
    assert_eq!([evicted.state(), younger.state()], ["RUNNING", "PENDING"]);
}

#[test]
fn an_eviction_never_puts_an_end_off() {
    let cluster = Cluster::new(1, 2, "");
    let [short, long] = ["-t 1m", "-t 1h"].map(|limit| cluster.start(limit));
    for within in ["5m", "2m", "10m"] {
        cluster.evict("n1", within);
    }
    cluster.advance("1h");
    assert_eq!((short.state(), short.run_times()), ("TIMEOUT", vec![60]));
    assert_eq!((long.state(), long.run_times()), ("PENDING", vec![120]));
}

#[test]
fn a_job_leaves_all_of_its_nodes_and_no_other_job_is_touched() {
    let cluster = Cluster::new(4, 1, "");
    let [wide, other] = ["-N 2", ""].map(|options| cluster.start(options));
    cluster.evict("n2", "10s");
    cluster.restart();
    cluster.advance("10s");
    assert_eq!((wide.runs().len(), wide.nodes().as_str()), (2, "n[1,4]"));
    assert_eq!(other.runs(), ["RUNNING None"]);
}

#[test]
fn a_job_that_finishes_before_it_is_warned_has_completed() {
    let cluster = Cluster::new(1, 1, "");
    let job = cluster.start("--signal=B:USR1@10");
    cluster.evict("n1", "2m");
    cluster.advance("1m");
    job.exit(0);
    assert_eq!(job.result(), DONE);
}

#[test]
fn a_job_that_may_not_run_again_does_not() {
    let cluster = Cluster::new(1, 2, "");
    let [once, cancelled] = ["--no-requeue", "--signal=B:USR1@5m"].map(|it| cluster.start(it));
    cancelled.change(Change::Cancel { graceful: true });
    cluster.evict("n1", "1m");
    cluster.advance("1m");
    assert_eq!(once.runs(), ["PREEMPTED Evicted"]);
    assert_eq!((cancelled.state(), cancelled.run_times()), ("CANCELLED", vec![60]));
}

#[test]
fn a_shutdown_waits_for_each_jobs_longest_lead_and_at_most_the_grace() {
    let cluster = Cluster::new(1, 3, "ShutdownGrace: 2m");
    let jobs =
        ["", "--signal=B:USR1@10,B:USR2@40", "--signal=B:USR1@1h"].map(|it| cluster.start(it));
    cluster.shut_down("n1");
    cluster.advance("4m");
    assert_eq!(jobs.map(|job| job.run_times()), [[0], [40], [120]]);
    assert_eq!(jobs.map(|job| job.runs().remove(0)), ["REQUEUED NodeShutdown"; 3]);

    cluster.disconnect("n1");
    cluster.connect("n1");
    assert_eq!(jobs.map(|job| job.state()), ["RUNNING"; 3]);
}

#[test]
fn a_parked_job_has_its_longest_lead_and_is_requeued_however_it_exits() {
    let cluster = Cluster::new(1, 2, "");
    let [slow, quick] = ["--signal=B:USR1@90"; 2].map(|options| cluster.start(options));
    slow.change(Change::RequeueGracefully { hold: true });
    quick.change(Change::RequeueGracefully { hold: false });
    cluster.advance("5s");
    quick.exit(0);
    cluster.advance("85s");
    slow.assert_waits("JobHeldUser");
    assert_eq!([slow.run_times(), quick.run_times()], [vec![90], vec![5, 85]]);
}

#[test]
fn a_job_that_gains_time_after_an_eviction_still_leaves_by_then() {
    for gain in [Change::Limit(LimitChange::Extend(9000)), Change::Suspend] {
        let cluster = Cluster::new(1, 1, "");
        let job = cluster.start("-t 1m");
        cluster.evict("n1", "2m");
        cluster.restart();
        job.change(gain);
        cluster.advance("2m");
        assert_eq!(job.runs()[0], "REQUEUED Evicted", "{gain:?}");
    }
}

#[test]
fn a_job_that_could_have_run_past_its_limit_is_evicted_and_does_not_time_out() {
    for (config, options, after) in [
        ("", "-t 1h --time-max=9h", "2h"),
        ("", "-t 1h --time-max=9h", "55m"),
        ("OverTimeLimit: 1h", "-t 1h", "55m"),
    ] {
        let cluster = Cluster::new(1, 1, config);
        let job = cluster.start(options);
        cluster.advance(after);
        cluster.evict("n1", "10m");
        cluster.advance("10m");
        assert_eq!(job.runs()[0], "REQUEUED Evicted", "{options} after {after}");
    }
}

#[test]
fn a_prolog_does_not_put_an_eviction_off() {
    let cluster = Cluster::new(1, 1, "Prolog: /never-ends");
    let job = cluster.start("");
    cluster.evict("n1", "1m");
    cluster.advance("59s");
    assert_eq!(job.state(), "RUNNING");
    cluster.advance("1s");
    assert_ne!(job.state(), "RUNNING");
}
