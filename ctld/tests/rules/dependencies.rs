//! Jobs that wait for other jobs.

use crate::harness::{Cluster, DONE, Job, assert_start_order};

const NEVER: &str = "DependencyNeverSatisfied";

fn after<'a>(cluster: &'a Cluster, conditions: &str) -> Job<'a> {
    cluster.submit_quick(&format!("--dependency={conditions}"))
}

#[test]
fn each_condition_judges_how_a_job_ended_whether_before_or_after_the_submission() {
    let cluster = Cluster::new(1, 4, "");
    let [succeeds, fails, _] = [(); 3].map(|()| cluster.start(""));
    let cases = [
        ("afterok:1", true),
        ("afterok:2", false),
        ("afterok:3", false),
        ("afternotok:1", false),
        ("afternotok:2", true),
        ("afternotok:3", true),
        ("afterany:1:2:3", true),
        ("afterok:1:2", false),
        ("aftercorr:1", true),
        ("aftercorr:2", false),
    ];
    let early = cases.map(|(conditions, _)| after(&cluster, conditions));
    early.iter().for_each(|job| job.assert_waits("Dependency"));

    succeeds.exit(0);
    fails.exit(3);
    cluster.cancel("3");
    for ((conditions, runs), early) in cases.into_iter().zip(early) {
        for job in [early, after(&cluster, conditions)] {
            if runs {
                assert_eq!(job.result(), DONE, "{conditions}");
            } else {
                job.assert_waits(NEVER);
            }
        }
    }
}

#[test]
fn after_waits_only_for_a_start_or_a_cancel() {
    let cluster = Cluster::new(1, 4, "");
    let [first, _] = [(); 2].map(|()| cluster.submit("--hold"));
    let job = after(&cluster, "after:1:2");
    first.release();
    job.assert_waits("Dependency");
    assert_eq!(job.record().spec.dependency.to_string(), "after:2(unfulfilled)");

    cluster.cancel("2");
    assert_eq!(job.result(), DONE);
    assert_eq!(first.state(), "RUNNING");
}

#[test]
fn a_delay_counts_from_the_other_jobs_start_and_gives_way_to_an_alternative() {
    let cluster = Cluster::new(1, 4, "");
    let first = cluster.start("");
    let either = after(&cluster, "after:1+60?afterok:1");
    let early = after(&cluster, "after:1+60");
    cluster.advance("10m");
    first.exit(0);
    assert_eq!(either.result(), DONE);
    let late = after(&cluster, "after:1+60");

    cluster.restart();
    for job in [early, late] {
        job.assert_waits("Dependency");
        let delay = job.expected_start().unwrap().duration_since(first.start_time());
        assert_eq!(delay.as_secs(), 3600);
    }
    cluster.advance("50m");
    assert_eq!([early.result(), late.result()], [DONE; 2]);
}

#[test]
fn singletons_of_one_name_run_one_at_a_time_in_order() {
    let cluster = Cluster::new(1, 4, "");
    let first = cluster.start("-J nightly -d singleton");
    let [second, third, fourth] = [(); 3].map(|()| cluster.submit_quick("-J nightly -d singleton"));
    assert_eq!(cluster.submit_quick("-J other -d singleton").result(), DONE);
    cluster.cancel("2");

    cluster.restart();
    [third, fourth].iter().for_each(|job| job.assert_waits("Dependency"));
    first.exit(0);
    assert_eq!(fourth.result(), DONE);
    assert_start_order(&[first, third, fourth]);
    assert_eq!(second.launch_batch(), None);
}

#[test]
fn a_condition_on_an_array_is_about_all_of_its_tasks_or_those_that_it_names() {
    let cluster = Cluster::new(1, 4, "");
    cluster.submit("--array=0-2");
    let [any, ok, not_ok, last, evens, listed] = [
        "afterany:1",
        "afterok:1",
        "afternotok:1",
        "afterok:1_2",
        "afterok:1_[0-2:2]",
        "afterok:1_[0,2]",
    ]
    .map(|conditions| after(&cluster, conditions));

    // The last task has the array's own id.
    cluster.job("1_2").exit(0);
    assert_eq!(last.result(), DONE);
    [any, ok, not_ok, evens].iter().for_each(|job| job.assert_waits("Dependency"));

    cluster.job("1_1").exit(1);
    assert_eq!(cluster.job("1_1").result(), "FAILED 1:0");
    cluster.restart();
    ok.assert_waits(NEVER);
    not_ok.assert_waits("Dependency");

    cluster.job("1_0").exit(0);
    assert_eq!([any, not_ok, evens, listed].map(|job| job.result()), [DONE; 4]);
    after(&cluster, "afterok:1").assert_waits(NEVER);
    assert_eq!(after(&cluster, "afterok:1_0").result(), DONE);
}

#[test]
fn a_missing_record_holds_the_jobs_that_need_its_result() {
    let cluster = Cluster::new(1, 8, "");
    let [lost, kept] = [(); 2].map(|()| cluster.submit("--hold"));
    let after = |kind: &str, job| cluster.submit(&format!("--dependency={kind}:{job}"));
    let (held, any) =
        ([after("afterok", lost), after("afternotok", lost)], after("afterany", lost));
    let unconcerned = after("afterok", kept);
    cluster.lose_record(lost);
    cluster.restart();
    assert_eq!(any.state(), "RUNNING");
    unconcerned.assert_waits("Dependency");
    for job in held {
        job.assert_waits("DependencyResultUnknown");
        job.release();
        assert_eq!(job.state(), "RUNNING");
    }
}
