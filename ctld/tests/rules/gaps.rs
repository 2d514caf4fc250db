//! `--time-min`: a job starts sooner with a shorter limit.

use crate::harness::{Cluster, Job, duration};

#[track_caller]
fn assert_limit(job: Job<'_>, limit: &str) {
    assert_eq!(job.time_limit().duration(), Some(duration(limit)), "job {job}");
}

#[test]
fn a_job_fills_the_gap_before_maintenance_and_then_asks_for_its_full_time() {
    let cluster = Cluster::new(1, 2, "");
    cluster.plan_maintenance("n1", "3h");
    let too_long = cluster.submit("-t 8h --time-min=4h");
    let job = cluster.start("-t 8h --time-min=1h --requeue-on=timeout --grow=time=2");
    // KillWait comes out of the gap.
    assert_limit(job, "2h59m30s");

    cluster.advance("4h");
    assert_eq!([job.state(), too_long.state()], ["RUNNING"; 2]);
    [job, too_long].into_iter().for_each(|job| assert_limit(job, "8h"));
}

#[test]
fn a_backfilled_job_gets_the_longest_limit_that_delays_nobody() {
    let cluster = Cluster::new(1, 2, "");
    cluster.start("-t 2h");
    let top = cluster.submit("-c 2");
    let expected = top.expected_start();
    assert_limit(cluster.start("--time-min=10m"), "2h");
    assert_eq!(top.expected_start(), expected);
}

#[test]
fn a_job_takes_the_node_on_which_it_can_have_all_of_its_time() {
    let cluster = Cluster::new(2, 1, "");
    cluster.plan_maintenance("n1", "3h");
    let job = cluster.start("-t 8h --time-min=1h");
    assert_eq!(job.nodes(), "n2");
    assert_limit(job, "8h");
}

#[test]
fn a_deadline_shortens_the_limit_and_ends_the_wait_only_when_the_minimum_no_longer_fits() {
    let cluster = Cluster::new(1, 1, "");
    cluster.start("-t 1h");
    let [fits, late] =
        ["--time-min=30m"; 2].map(|it| cluster.submit(&format!("-t 8h {it} --deadline=now+3h")));
    cluster.advance("2h");
    assert_limit(fits, "2h");
    assert_eq!(late.state(), "PENDING");
    cluster.advance("31m");
    assert_eq!(late.state(), "DEADLINE");
}

#[test]
fn a_limit_above_the_partitions_is_lowered_if_the_minimum_allows() {
    let cluster = Cluster::new(1, 1, "Partitions: [{name: main, nodes: ALL, MaxTime: 1h}]");
    assert_limit(cluster.start("-t 8h --time-min=30m"), "1h");
    assert!(cluster.refuse("-t 8h --time-min=2h").contains("MaxTime"));
}
