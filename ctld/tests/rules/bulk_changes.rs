//! One request changes many jobs and array tasks, in one batch.

use std::time::Duration;

use crane_ctld::testing::core::{SimCluster, summarize};
use crane_model::api::{
    ApiError, BulkChange, Change, ChangeTarget, ErrorCode, LimitChange, SubmissionKey,
};
use crane_model::bounds::CHANGE_TARGETS;
use crane_model::config::Config;
use crane_model::job::{Job, JobSpec, TimeLimit, User};
use crane_model::wire::StepAction;
use proptest::prelude::*;

const ROOT: u32 = 0;
const ADA: u32 = 1001;
const BOB: u32 = 1002;
const CANCEL: Change = Change::Cancel { graceful: false };
const REQUEUE: Change = Change::Requeue { hold: true };

/// A cluster on which Ada has submitted these tasks as array 1, and as many as fit are running.
fn with_array(nodes: u32, cpus: u32, tasks: &str) -> SimCluster {
    let config = format!("Nodes: {{name: 'n[1-{nodes}]', cpu: {cpus}, memory: 8G}}");
    let mut sim = SimCluster::new(Config::parse(&config, "/config.yaml".as_ref()).unwrap());
    submit(&mut sim, ADA, Some(tasks));
    sim
}

fn submit(sim: &mut SimCluster, uid: u32, tasks: Option<&str>) {
    let (array, limit) = (tasks.map(|tasks| tasks.parse().unwrap()), Some(TimeLimit::Seconds(60)));
    sim.submit(uid, JobSpec { array, limit, ..JobSpec::default() }, Duration::MAX).unwrap();
    sim.settle();
}

/// `targets` are separated by spaces, and `=` before an id makes it exact. For each target, returns the
/// id of each changed record and the code of each error. The batch is left open.
fn try_change(
    sim: &mut SimCluster,
    uid: u32,
    change: Change,
    targets: &str,
) -> Result<Vec<String>, ApiError> {
    let target = |text: &str| ChangeTarget {
        jobs: text.trim_start_matches('=').parse().unwrap(),
        exact: text.starts_with('='),
    };
    let targets = targets.split_whitespace().map(target).collect();
    let request = BulkChange { key: SubmissionKey([0; 16]), targets, change, force: false };
    let stored = sim.ended.iter().map(|job| Job::clone(job)).collect();
    let (caller, now) = (User { uid, gid: uid }.into(), sim.now());
    let outcomes = sim.cluster.change_jobs(caller, &request, stored, now)?;
    let describe = |outcome| {
        let words = summarize(change, outcome).results.into_iter().map(|result| match result {
            Ok(changed) => changed.job.to_string(),
            Err(error) => error.code.name().to_owned(),
        });
        words.collect::<Vec<_>>().join(" ")
    };
    Ok(outcomes.into_iter().map(describe).collect())
}

fn change(sim: &mut SimCluster, uid: u32, change: Change, targets: &str) -> Vec<String> {
    let results = try_change(sim, uid, change, targets).unwrap();
    sim.settle();
    results
}

fn queue(sim: &SimCluster) -> Vec<String> {
    sim.cluster.unfinished().map(|job| format!("{} {}", job.reference(), job.state())).collect()
}

#[test]
fn ten_thousand_running_tasks_are_cancelled_in_one_batch_and_no_other_starts() {
    let mut sim = with_array(100, 100, "1-50000");
    // As `ccancel --me` names them, but with the pending tasks last.
    let mut targets: Vec<_> =
        sim.cluster.unfinished().map(|job| job.reference().to_string()).collect();
    targets.rotate_left(1);
    assert_eq!(targets[9_999..], ["1_10000", "1_[10001-50000]"]);
    try_change(&mut sim, ADA, CANCEL, &targets.join(" ")).unwrap();

    let (effects, _) = sim.cluster.finish_batch(sim.now());
    assert_eq!((effects.jobs.len(), effects.orders.len()), (10_001, 10_000));
    assert!(effects.orders.iter().all(|sent| matches!(sent.order.action, StepAction::End(_))));
}

#[test]
fn a_job_that_cannot_be_changed_is_reported_and_the_others_are_changed() {
    let mut sim = with_array(1, 2, "1-5");
    submit(&mut sim, BOB, None);
    let results = change(&mut sim, ADA, CANCEL, "4 99 1_9 1_4 1");
    assert_eq!(results, ["PermissionDenied", "NoSuchJob", "NoSuchJob", "5", "1 2 3"]);
    assert_eq!(queue(&sim), ["4 RUNNING"]);
}

#[test]
fn another_users_array_is_refused_once_and_is_not_split() {
    let mut sim = with_array(1, 1, "1-5");
    assert_eq!(change(&mut sim, BOB, CANCEL, "1 1_1 1_3 1_[2-5]"), ["PermissionDenied"; 4]);
    assert_eq!(queue(&sim), ["1_[2-5] PENDING", "1_1 RUNNING"]);
}

#[test]
fn it_is_enough_that_some_tasks_of_an_array_are_in_a_state_for_the_change() {
    let mut sim = with_array(1, 2, "1-5");
    assert_eq!(change(&mut sim, ROOT, Change::Suspend, "1"), ["2 3"]);
    assert_eq!(
        change(&mut sim, ADA, Change::Hold, "1_[1-3] 1_[1-2]"),
        ["4", "WrongState WrongState"]
    );
    assert_eq!(change(&mut sim, ADA, Change::Release, "1"), ["4"]);
}

#[test]
fn each_task_that_keeps_its_old_limit_is_reported() {
    let mut sim = with_array(1, 2, "1-5");
    let end = LimitChange::EndAt(sim.now().wall + Duration::from_secs(30));
    assert_eq!(change(&mut sim, ADA, Change::Limit(end), "1"), ["WrongState 2 3"]);
}

#[test]
fn an_exact_id_means_the_arrays_last_task_alone() {
    let mut sim = with_array(1, 2, "1-2");
    change(&mut sim, ROOT, Change::Suspend, "=1");
    assert_eq!(queue(&sim), ["1_2 SUSPENDED", "1_1 RUNNING"]);
}

#[test]
fn a_requeue_takes_the_tasks_that_have_ended_too() {
    let mut sim = with_array(1, 3, "1-4");
    sim.advance(Duration::from_secs(60));
    sim.settle();
    assert_eq!(queue(&sim), ["1_4 RUNNING"]);
    assert_eq!(change(&mut sim, ADA, REQUEUE, "1_2 1_2 1"), ["3", "AlreadyPending", "1 2 4"]);
    assert_eq!(queue(&sim), ["1_4 PENDING", "1_1 PENDING", "1_2 PENDING", "1_3 PENDING"]);
}

#[test]
fn tasks_that_an_earlier_target_splits_off_are_still_changed() {
    let mut sim = with_array(1, 1, "1-3");
    let (array, dependency) = ("1-3".parse().ok(), "aftercorr:1".parse().unwrap());
    sim.submit(ADA, JobSpec { array, dependency, ..JobSpec::default() }, Duration::MAX).unwrap();
    sim.settle();
    change(&mut sim, ADA, CANCEL, "1_2 3_[1-3]");
    assert_eq!(queue(&sim), ["1_3 PENDING", "1_1 RUNNING"]);
}

#[test]
fn a_request_that_is_too_large_changes_nothing() {
    let mut sim = with_array(1, 100, "1-3000000");
    let before = queue(&sim);
    for targets in [
        "2 ".repeat(CHANGE_TARGETS.most + 1),
        "1 ".repeat(2000),
        "=2 ".repeat(9),
        "1_[200-201] ".repeat(2),
    ] {
        let error = try_change(&mut sim, ADA, CANCEL, &targets).unwrap_err();
        assert_eq!(error.code, ErrorCode::RequestTooLarge);
    }
    sim.settle();
    assert_eq!(queue(&sim), before);
}

proptest! {
    #![proptest_config(ProptestConfig { failure_persistence: None, cases: 64, ..ProptestConfig::default() })]

    /// A list uses an index of the array, which earlier targets can make out of date.
    #[test]
    fn a_list_has_the_effect_of_its_targets_one_after_another(
        kind in prop::sample::select(vec![Change::Hold, Change::Release, Change::Suspend, REQUEUE]),
        targets in prop::collection::vec(
            prop::sample::select(vec!["1", "=1", "2", "2_1", "1_1", "1_3", "1_5", "1_7", "1_[5-6]", "1_[7-9]", "1_[2-7]"]),
            2..6,
        ),
    ) {
        let [mut together, mut singly] = [(); 2].map(|()| {
            let mut sim = with_array(1, 2, "1-9");
            sim.advance(Duration::from_secs(60));
            sim.settle();
            change(&mut sim, ADA, Change::Hold, "1_[5-6]");
            sim
        });
        let results = try_change(&mut together, ROOT, kind, &targets.join(" ")).unwrap();
        let each = targets.iter().flat_map(|one| try_change(&mut singly, ROOT, kind, one).unwrap());
        prop_assert_eq!(results, each.collect::<Vec<_>>());
        prop_assert_eq!(queue(&together), queue(&singly));
    }
}
