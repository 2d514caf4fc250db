//! The order in which waiting jobs start, and the limits and times that hold them back.

use jiff::{SignedDuration, Timestamp};

use crate::checks::{assert_refused, assert_says, assert_waits, json, wait_for_rows};
use crate::harness::{Cluster, Job, wait_until};

const DONE: &str = "COMPLETED 0:0";

/// Queues a job with each set of options behind one that fills the cluster, and returns the options
/// in the order in which they ran.
fn order_of(cluster: &Cluster, options: &[&str]) -> Vec<String> {
    cluster.run("rm -f go order");
    cluster.submit("", "await go");
    let jobs: Vec<Job<'_>> =
        options.iter().map(|own| cluster.submit(own, &format!("echo '{own}' >>order"))).collect();
    cluster.write("go", "\n");
    jobs.iter().for_each(|job| assert_eq!(job.result(), DONE));
    cluster.read("order").lines().map(Into::into).collect()
}

fn timestamp(job: &Job<'_>, key: &str) -> Timestamp {
    job.field(key).parse().unwrap()
}

#[test]
fn equal_jobs_start_in_the_order_of_submission_and_nice_ones_later() {
    let cluster = Cluster::with("--cpus 1");
    assert_eq!(
        order_of(&cluster, &["--nice=500", "--nice", "-J a -t 9", "-J b -t 1", "--nice=-50"]),
        ["--nice=-50", "-J a -t 9", "-J b -t 1", "--nice", "--nice=500"]
    );
}

#[test]
fn waiting_raises_a_priority_until_it_makes_up_for_being_nice() {
    // A hundred points a second.
    let cluster =
        Cluster::with("--cpus 1 --set PriorityWeightAge=8640000 --set PriorityWeightFairShare=0");
    cluster.submit("", "await go");
    let old = cluster.submit("--nice=100", "echo old >>order");
    wait_until("the job to age", || old.show()["priority"].as_i64().unwrap() > 0);
    let young = cluster.submit("", "echo young >>order");
    cluster.write("go", "\n");
    assert_eq!([old.result(), young.result()], [DONE; 2]);
    assert_eq!(cluster.read("order"), "old\nyoung\n");
}

#[test]
fn an_account_that_has_used_less_goes_first_even_after_a_restart() {
    let cluster = Cluster::with("--cpus 1");
    assert_eq!(cluster.submit("-A busy", "true").result(), DONE);
    cluster.kill("cranectld");
    cluster.up();
    assert_eq!(order_of(&cluster, &["-A busy", "-A fresh"]), ["-A fresh", "-A busy"]);
}

#[test]
fn with_no_weight_on_fair_share_past_use_does_not_count() {
    let cluster = Cluster::with("--cpus 1 --set PriorityWeightFairShare=0");
    assert_eq!(cluster.submit("-A busy", "true").result(), DONE);
    assert_eq!(order_of(&cluster, &["-A busy", "-A fresh"]), ["-A busy", "-A fresh"]);
}

#[test]
fn a_partition_of_higher_priority_goes_first() {
    let cluster = Cluster::with(
        "--cpus 1 --set 'Partitions=[{name: main, nodes: n1, priority: 1}, {name: fast, nodes: n1, priority: 9}]'",
    );
    assert_eq!(order_of(&cluster, &["-p main", "-p fast"]), ["-p fast", "-p main"]);
}

#[test]
fn start_estimates_suppose_that_every_job_and_task_runs_to_its_limit() {
    let cluster = Cluster::with("--cpus 1");
    let first = cluster.submit("-t 1h", "await never");
    for options in ["-t 2h", "-t 1h --array=1-3", "", "-t 1h", "--hold"] {
        cluster.submit(options, "true");
    }
    let started = first.started();
    let rows = json(&cluster, "cqueue --start --json");
    let hours = |row: &serde_json::Value| {
        let start: Option<Timestamp> = row["start_time"].as_str().map(|at| at.parse().unwrap());
        let hours = start.map(|start| (start.duration_since(started).as_mins() + 30) / 60);
        (row["job_id"].as_u64().unwrap(), hours)
    };
    let mut estimates: Vec<_> = rows.as_array().unwrap().iter().map(hours).collect();
    estimates.sort();
    assert_eq!(estimates, [(2, Some(1)), (3, Some(3)), (4, Some(6)), (5, None), (6, None)]);
    assert_says(&cluster.run("cqueue --start"), &["START_TIME", "(Resources)", "(Priority)"]);
}

#[test]
fn the_estimate_for_a_job_in_several_partitions_is_the_earliest() {
    let cluster = Cluster::with(
        "--nodes 2 --cpus 1 --set 'Partitions=[{name: a, nodes: n1}, {name: b, nodes: n2}]'",
    );
    for (soon, late) in [("a", "b"), ("b", "a")] {
        let first = cluster.submit(&format!("-p {soon} -t 1h"), "await never");
        cluster.submit(&format!("-p {late} -t 9h"), "await never");
        let job = cluster.submit("-p a,b -t 1h", "true");
        let wait = timestamp(&job, "start_time").duration_since(first.started());
        assert!(wait < SignedDuration::from_hours(2), "{soon}: {wait}");
        cluster.run("ccancel --me");
        wait_for_rows(&cluster, "cqueue -N", &[]);
    }
}

#[test]
fn a_user_runs_no_more_than_max_jobs_per_user() {
    let cluster = Cluster::with("--cpus 4 --set MaxJobsPerUser=2");
    cluster.submit("", "await one");
    cluster.submit("--array=1-2", "await two");
    let last = cluster.submit("", "true");
    assert_waits(&last, "AssocMaxJobsLimit");
    let listing = "cqueue -N -o '%j %t'";
    wait_for_rows(&cluster, listing, &["1 RUNNING", "2_1 RUNNING", "2_2 PENDING", "4 PENDING"]);
    cluster.write("one", "\n");
    wait_for_rows(&cluster, listing, &["2_1 RUNNING", "2_2 RUNNING", "4 PENDING"]);
    cluster.write("two", "\n");
    assert_eq!(last.result(), DONE);
}

#[test]
fn a_user_queues_no_more_than_max_submit_jobs_per_user_and_each_task_counts() {
    let cluster = Cluster::with("--cpus 1 --set MaxSubmitJobsPerUser=3");
    let parts = ["MaxSubmitJobsPerUser", "3"];
    assert_refused(&cluster, "cbatch --array=1-4 --wrap true", &parts);
    cluster.submit("--array=1-3", "await never");
    assert_refused(&cluster, "cbatch --wrap true", &parts);
    cluster.kill("cranectld");
    cluster.up();
    assert_refused(&cluster, "crun true", &parts);
    cluster.run("ccancel 1_3 && cbatch --wrap true");
}

#[test]
fn jobs_that_wait_for_something_other_than_nodes_do_not_use_up_the_backfill_depth() {
    let cluster =
        Cluster::with("--cpus 4 --set BackfillDepth=1 --set 'Licenses=[{name: cad, quantity: 1}]'");
    for options in ["--array=1-2%1", "-L cad", "-L cad"] {
        cluster.submit(&format!("-t 1h {options}"), "await never");
    }
    assert_eq!(cluster.submit("", "true").result(), DONE);
    assert_waits(&cluster.submit("-c 4", "true"), "Resources");
    assert_eq!(cluster.submit("-t 5", "true").result(), DONE);
}

#[test]
fn a_job_does_not_start_before_its_begin_time_and_holds_nobody_up() {
    let cluster = Cluster::with("--cpus 1");
    let distant = cluster.submit("--begin=2100-01-01T08:00", "true");
    assert_waits(&distant, "BeginTime");
    assert_eq!(timestamp(&distant, "start_time"), "2100-01-01T08:00:00Z".parse().unwrap());
    let asked = Timestamp::now();
    let soon = cluster.submit("--begin=now+2", "true");
    cluster.kill("cranectld");
    cluster.up();
    assert_eq!(soon.result(), DONE);
    assert!(soon.started() >= asked + SignedDuration::from_secs(2));
    assert_waits(&distant, "BeginTime");
}

#[test]
fn a_job_that_could_no_longer_end_by_its_deadline_is_given_up() {
    let cluster = Cluster::with("--cpus 1");
    cluster.submit("", "await never");
    let job = cluster.submit("-t 1h --deadline=now+3604", "true");
    let fallback = cluster.submit(&format!("-d afterok:{job} --kill-on-invalid-dep"), "true");
    assert_says(&job.result(), &["DEADLINE"]);
    assert_eq!(job.field("reason"), "DeadLine");
    assert_says(&fallback.result(), &["CANCELLED"]);
}

#[test]
fn a_job_with_a_deadline_and_no_limit_gets_the_time_that_is_left() {
    let cluster = Cluster::start();
    let job = cluster.submit("--deadline=now+1h", "await never");
    job.wait_for_state("RUNNING");
    let limit = job.show()["time_limit"].as_f64().unwrap();
    assert!((3000.0..=3600.0).contains(&limit), "{limit}");
}

#[test]
fn bad_times_priorities_and_policies_are_refused_with_the_cause() {
    let cluster = Cluster::start();
    for (options, parts) in [
        ("--begin=soon", &["--begin=soon", "try now+"][..]),
        ("--deadline=now-1h", &["never run", "deadline"]),
        ("--deadline=now+1h -t 2h", &["deadline", "02:00:00"]),
        ("--deadline=now+1h --begin=now+2h", &["deadline", "--begin"]),
        ("--nice=very", &["--nice=very", "whole number"]),
    ] {
        assert_refused(&cluster, &format!("cbatch {options} --wrap true"), parts);
    }
    for (setting, part) in [
        ("Backfill=maybe", "neither true nor false"),
        ("StarvationAge=5", "5s or 5m"),
        ("MaxJobsPerUser=0", "from 1"),
        ("PriorityWeightAge=-1", "whole number"),
    ] {
        assert_refused(&cluster, &format!("crane local --set {setting} -- true"), &[part]);
    }
}
