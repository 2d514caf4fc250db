//! `crane retry`, and the jobs that depend on what it runs again.

use crane_model::api::Change;
use crane_model::job::TimeLimit;
use crane_model::resources::Memory;

use crate::harness::{Cluster, DONE, assert_says};

const STUCK: &str = "DependencyNeverSatisfied";

#[track_caller]
fn retry(cluster: &Cluster, jobs: &str) {
    assert_eq!(cluster.retry(jobs), [""; 0]);
}

/// Array 1, whose three tasks exit with these codes.
fn finish_array(cluster: &Cluster, codes: [u8; 3]) {
    (1..).zip(codes).for_each(|(task, code)| cluster.job(&format!("1_{task}")).exit(code));
}

#[test]
fn only_the_tasks_that_did_not_complete_run_again_and_a_dependent_waits_for_them() {
    let cluster = Cluster::new(1, 3, "");
    cluster.submit("--array=1-3");
    let dependent = cluster.submit_quick("-d afterok:1");
    finish_array(&cluster, [1, 0, 2]);
    dependent.assert_waits(STUCK);

    cluster.restart();
    retry(&cluster, "1");
    assert_eq!(cluster.queue(), ["1_1 RUNNING", "1_3 RUNNING", &format!("{dependent} PENDING")]);
    cluster.restart();
    cluster.job("1_3").exit(0);
    dependent.assert_waits("Dependency");
    cluster.job("1_1").exit(0);
    assert_eq!(dependent.result(), DONE);
}

#[test]
fn a_dependency_stays_failed_while_some_task_has_not_been_retried_or_fails_again() {
    let cluster = Cluster::new(1, 3, "");
    cluster.submit("--array=1-3");
    let dependent = cluster.submit_quick("-d afterok:1");
    finish_array(&cluster, [1, 0, 2]);
    for (task, code) in [("1_1", 0), ("1_3", 4)] {
        retry(&cluster, task);
        cluster.job(task).exit(code);
        dependent.assert_waits(STUCK);
    }
    retry(&cluster, "1");
    cluster.job("1_3").exit(0);
    assert_eq!(dependent.result(), DONE);
}

#[test]
fn each_corresponding_task_waits_for_its_own() {
    let cluster = Cluster::new(1, 3, "");
    cluster.submit("--array=1-3");
    let dependent = cluster.submit_quick("--array=1-3 -d aftercorr:1").record().array_job_id();
    finish_array(&cluster, [1, 0, 2]);
    retry(&cluster, "1_1");
    cluster.job("1_1").exit(0);
    let task = |number| cluster.job(&format!("{dependent}_{number}"));
    assert_eq!([task(1).result(), task(2).result()], [DONE; 2]);
    task(3).assert_waits(STUCK);
}

#[test]
fn a_job_whose_dependency_was_repaired_by_a_plain_requeue_can_be_retried_itself() {
    let cluster = Cluster::new(1, 1, "");
    let first = cluster.start("");
    let dependent = cluster.submit_quick("-d afterok:1");
    first.exit(1);
    assert_eq!(cluster.change_as(0, "1", Change::Requeue { hold: false }), [""; 0]);
    first.exit(0);
    dependent.assert_waits(STUCK);
    retry(&cluster, "2");
    assert_eq!(dependent.result(), DONE);
}

#[test]
fn a_cancelled_dependent_waits_for_its_retried_job() {
    let cluster = Cluster::new(1, 2, "");
    let first = cluster.start("");
    let dependent = cluster.submit_quick("-d afterok:1 --kill-on-invalid-dep");
    first.exit(1);
    assert_eq!(dependent.state(), "CANCELLED");
    retry(&cluster, "1");
    retry(&cluster, "2");
    dependent.assert_waits("Dependency");
    first.exit(0);
    assert_eq!(dependent.result(), DONE);
}

#[test]
fn the_new_size_is_admitted_as_a_new_jobs_would_be() {
    let cluster = Cluster::new(1, 1, "Partitions: [{name: main, nodes: ALL, MaxTime: 2h}]");
    let job = cluster.start("--uid=7 -t 1h --mem=1G");
    job.run_out_of_memory();
    let resize = |mib, seconds| Change::Retry {
        memory: Some(Memory(mib)),
        limit: Some(TimeLimit::Seconds(seconds)),
    };
    for (uid, change) in [(7, resize(9000, 60)), (7, resize(100, 9000)), (8, resize(100, 60))] {
        assert_eq!(cluster.change_as(uid, "1", change).len(), 1, "{change:?}");
        assert_eq!(job.state(), "OUT_OF_MEMORY");
    }
    assert_eq!(cluster.change_as(7, "1", resize(2048, 7200)), [""; 0]);
    assert_eq!([job.memory(), job.time_limit().to_string()], ["2G", "02:00:00"]);
}

#[test]
fn what_cannot_be_retried_says_why() {
    let cluster = Cluster::new(1, 3, "");
    cluster.submit_quick("");
    cluster.start("");
    cluster.start("--no-requeue").exit(1);
    for (job, why) in [
        ("1", "has completed"),
        ("2", "is still RUNNING"),
        ("3", "--no-requeue"),
        ("9", "no job 9"),
    ] {
        assert_says(&cluster.retry(job).concat(), &[why]);
    }
}

#[test]
fn a_limit_that_would_miss_the_deadline_is_refused_and_the_job_can_still_be_retried() {
    let cluster = Cluster::new(1, 1, "");
    cluster.start("-t 1m --deadline=now+10m").exit(1);
    let too_long = Change::Retry { memory: None, limit: Some(TimeLimit::Seconds(3600)) };
    assert_says(&cluster.change_as(0, "1", too_long).concat(), &["deadline"]);
    retry(&cluster, "1");
}
