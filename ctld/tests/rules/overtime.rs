//! Jobs that run on past their limits, up to `--time-max`.

use crane_model::api::{Change, LimitChange};

use crate::harness::{Cluster, DONE, assert_says, duration};

const FLEXIBLE: &str = "-t 4h --time-max=12h --signal=B:USR1@5m";
const HOUR: u64 = 3600;

#[test]
fn on_an_idle_cluster_a_job_runs_to_its_maximum_and_through_a_restart() {
    let cluster = Cluster::new(1, 1, "");
    let job = cluster.start(FLEXIBLE);
    cluster.advance("6h");
    cluster.restart();
    cluster.advance("7h");
    assert_eq!((job.state(), job.run_times()), ("TIMEOUT", vec![12 * HOUR]));
}

#[test]
fn it_is_scheduled_by_its_own_limit_and_has_all_of_that() {
    let cluster = Cluster::new(1, 2, "");
    cluster.start("-t 5h");
    let top = cluster.submit_quick("-c 2");
    let job = cluster.start(FLEXIBLE);
    cluster.advance("6h");
    assert!((4 * HOUR..=5 * HOUR).contains(&job.run_times()[0]), "{:?}", job.run_times());
    assert!(top.start_time() <= job.start_time() + duration("5h30s"));

    let job = cluster.start(&format!("-c 2 {FLEXIBLE}"));
    cluster.submit_quick("");
    cluster.advance("6h");
    assert_eq!(job.run_times(), [4 * HOUR]);
}

#[test]
fn a_job_that_needs_the_room_ends_it_after_its_longest_lead() {
    for need in ["-c 2", "-L seat", "--mem=8G", "--exclusive", "-N 2 -c 2"] {
        let cluster = Cluster::new(
            1 + u32::from(need.starts_with("-N")),
            2,
            "Licenses: [{name: seat, count: 1}]",
        );
        let job = cluster.start(&format!("{FLEXIBLE} -L seat --mem=1G"));
        cluster.advance("5h");
        let waiting = cluster.submit_quick(need);
        cluster.advance("5m");
        assert_eq!((job.state(), job.run_times()), ("TIMEOUT", vec![5 * HOUR + 300]), "{need}");
        assert_eq!(waiting.result(), DONE, "{need}");
    }
}

#[test]
fn jobs_that_it_does_not_keep_waiting_leave_it_alone() {
    let cluster = Cluster::new(2, 2, "");
    let job = cluster.start(FLEXIBLE);
    cluster.start("-w n2 -c 2");
    cluster.advance("5h");
    assert_eq!(cluster.submit_quick("").result(), DONE);
    for options in ["-c 2 --hold", "-c 2 -d afterok:1", "-w n2", "-N 2 -c 2"] {
        cluster.submit(options);
    }
    cluster.advance("5h");
    assert_eq!(job.state(), "RUNNING");
}

#[test]
fn no_more_overtime_is_ended_than_the_waiting_job_needs() {
    let cluster = Cluster::new(1, 3, "");
    let jobs = [FLEXIBLE; 3].map(|options| cluster.start(options));
    cluster.advance("5h");
    let waiting = cluster.submit("");
    cluster.advance("1h");
    assert_eq!(waiting.state(), "RUNNING");
    assert_eq!(jobs.iter().filter(|job| job.state() == "RUNNING").count(), 2);
}

#[test]
fn it_is_gone_before_a_reservation() {
    for (made_after, starts_in) in [("1h", "5h"), ("5h54m", "6m")] {
        let cluster = Cluster::new(1, 1, "");
        let job = cluster.start(FLEXIBLE);
        cluster.advance(made_after);
        cluster.plan_maintenance("n1", starts_in);
        cluster.advance(starts_in);
        assert_eq!(job.state(), "TIMEOUT");
        assert!(
            (6 * HOUR - 60..=6 * HOUR - 30).contains(&job.run_times()[0]),
            "{:?}",
            job.run_times()
        );
    }
}

#[test]
fn a_node_that_is_drained_or_out_of_touch_gets_no_extension() {
    for fault in [Cluster::drain, Cluster::disconnect] {
        let cluster = Cluster::new(2, 1, "NodeTimeout: 1h");
        let job = cluster.start(&format!("-N 2 {FLEXIBLE}"));
        cluster.advance("5h");
        fault(&cluster, "n2");
        cluster.advance("10m");
        assert!(job.time_limit().duration() <= Some(duration("5h7m")), "{}", job.time_limit());
        assert_ne!(job.state(), "RUNNING");
    }
}

#[test]
fn a_job_that_can_have_none_or_less_is_told_so() {
    let partitions = "Partitions: [{name: main, nodes: ALL, MaxTime: 6h}, \
                      {name: strict, nodes: ALL, AllowOvertime: false}]";
    for (options, notice, hours) in [
        ("", "lowered to the partition's MaxTime", 6),
        ("-p strict", "partition strict allows none", 4),
        ("--signal=B:USR1@11m", "over MaxOvertimeLead", 4),
    ] {
        let cluster = Cluster::new(1, 1, partitions);
        let accepted = cluster.try_submit(&format!("{FLEXIBLE} {options}")).unwrap();
        assert_says(&accepted.notices.join("\n"), &[notice]);
        cluster.advance("13h");
        assert_eq!(cluster.job("1").run_times(), [hours * HOUR]);
    }
    assert_says(&Cluster::new(1, 1, "").refuse("-t 4h --time-max=1h"), &["below the time limit"]);
}

#[test]
fn the_next_run_has_the_jobs_own_limit() {
    let cluster = Cluster::new(1, 1, "");
    let job = cluster.start(&format!("{FLEXIBLE} --requeue-on=timeout"));
    cluster.advance("13h");
    assert_eq!(
        (job.run_times(), job.time_limit().duration()),
        (vec![12 * HOUR, HOUR], Some(duration("4h")))
    );
}

#[test]
fn overtime_counts_as_usage() {
    let cluster = Cluster::new(1, 2, "");
    cluster.start("--uid=1 -t 1h --time-max=12h");
    cluster.start("--uid=2 -t 2h");
    cluster.advance("13h");
    cluster.drain("n1");
    let [heavy, light] = ["--uid=1", "--uid=2"].map(|options| cluster.submit(options));
    assert!(heavy.priority() < light.priority());
}

#[test]
fn a_license_is_wanted_back_from_any_node() {
    let cluster = Cluster::new(2, 1, "Licenses: [{name: seat, count: 1}]");
    cluster.start(&format!("{FLEXIBLE} -L seat"));
    cluster.advance("5h");
    let waiting = cluster.submit_quick("-w n2 -L seat");
    cluster.advance("5m");
    assert_eq!(waiting.result(), DONE);
}

#[test]
fn it_is_not_ended_for_a_job_that_will_have_other_room_sooner() {
    let cluster = Cluster::new(2, 1, "");
    let job = cluster.start(FLEXIBLE);
    cluster.start("-t 5h2m");
    cluster.advance("5h");
    let waiting = cluster.submit("");
    cluster.advance("1h");
    assert_eq!([job.state(), waiting.state()], ["RUNNING"; 2]);
}

#[test]
fn a_limit_cannot_be_raised_once_the_end_has_been_brought_forward() {
    let cluster = Cluster::new(1, 1, "");
    cluster.start(FLEXIBLE);
    cluster.advance("5h");
    cluster.submit("");
    let errors = cluster.change_as(0, "1", Change::Limit(LimitChange::Extend(600)));
    assert_says(&errors.concat(), &["lost its overtime"]);
}
