//! Limits on how many jobs may run or wait, and deadlines.

use crane_model::job::TimeLimit;

use crate::harness::{Cluster, DONE, assert_says};

#[test]
fn a_user_runs_no_more_than_max_jobs_per_user() {
    let cluster = Cluster::new(1, 4, "MaxJobsPerUser: 2");
    let first = cluster.start("");
    cluster.submit("--array=1-2");
    let last = cluster.submit_quick("");
    last.assert_waits("AssocMaxJobsLimit");
    assert_eq!(cluster.queue(), ["1 RUNNING", "2_1 RUNNING", "2_2 PENDING", "4 PENDING"]);

    first.exit(0);
    assert_eq!(cluster.queue(), ["2_1 RUNNING", "2_2 RUNNING", "4 PENDING"]);
    cluster.job("2_1").exit(0);
    assert_eq!(last.result(), DONE);
}

#[test]
fn a_user_queues_no_more_than_max_submit_jobs_per_user_and_each_task_counts() {
    let cluster = Cluster::new(1, 1, "MaxSubmitJobsPerUser: 3");
    let parts = ["MaxSubmitJobsPerUser", "3"];
    assert_says(&cluster.refuse("--array=1-4"), &parts);
    cluster.submit("--array=1-3");
    assert_says(&cluster.refuse(""), &parts);

    cluster.restart();
    assert_says(&cluster.refuse("--crun"), &parts);
    cluster.cancel("1_3");
    cluster.submit("");
}

#[test]
fn an_array_throttle_limits_the_running_tasks_and_leaves_room_for_other_jobs() {
    let cluster = Cluster::new(1, 4, "");
    cluster.submit("--array=0-4%2");
    assert_eq!(cluster.queue(), ["1_0 RUNNING", "1_1 RUNNING", "1_[2-4] PENDING"]);
    let reasons = ["1_0", "1_1", "1_2"].map(|task| cluster.job(task).reason());
    assert_eq!(reasons, ["None", "None", "JobArrayTaskLimit"]);
    assert_eq!(cluster.submit_quick("-c 2").result(), DONE);

    cluster.job("1_1").exit(0);
    assert_eq!(cluster.queue(), ["1_0 RUNNING", "1_2 RUNNING", "1_[3-4] PENDING"]);
}

#[test]
fn a_job_that_could_no_longer_end_by_its_deadline_is_given_up() {
    let cluster = Cluster::new(1, 1, "");
    cluster.start("");
    let job = cluster.submit("-t 1h --deadline=now+3604s");
    let dependent = cluster.submit(&format!("-d afterok:{job} --kill-on-invalid-dep"));
    cluster.advance("3s");
    job.assert_waits("Resources");

    cluster.advance("2s");
    assert_eq!([job.state(), &job.reason()], ["DEADLINE", "DeadLine"]);
    assert_eq!(dependent.state(), "CANCELLED");
}

#[test]
fn a_job_with_a_deadline_and_no_limit_gets_the_time_that_is_left() {
    let cluster = Cluster::new(1, 1, "");
    assert_eq!(cluster.start("--deadline=now+1h").time_limit(), TimeLimit::Seconds(3600));
}
