//! Jobs with many runs, and with many conditions.

use crane_ctld::testing::core::{ConditionChange, Effects};
use crane_ctld::testing::store::Store;
use crane_model::api::JobQuery;
use crane_model::job::{ConditionState, EndReason, Event, EventKind, Job, JobId};

use crate::fixture::{Fixture, commit, commit_jobs, list};
use crate::records::{at, effects_of, ended, pending, started};

on_both![
    listing_ten_times_the_runs_with_their_events_takes_ten_times_the_work,
    conditions_that_are_stored_apart_are_part_of_their_job_until_it_is_rewritten,
];

fn listing_ten_times_the_runs_with_their_events_takes_ten_times_the_work(fixture: &Fixture) {
    let mut store = fixture.take_over();
    let [few, many] = [(1, 300), (2, 3000)].map(|(id, runs)| {
        let run =
            |restarts| Job { restarts, ..ended(started(pending(id, 0)), EndReason::Exited, 1) };
        let event = |run| (JobId(id), Event { at: at(0), run, kind: EventKind::Held { by: run } });
        let events = (0..runs).flat_map(|run| [event(run), event(run)]).collect();
        commit(&mut store, &Effects { events, ..effects_of((0..runs).map(run)) }, &[]).unwrap();

        let query = JobQuery { all_runs: true, events: true, ..JobQuery::of(JobId(id)) };
        let (history, mut next, mut listed) = (store.history(), Some(None), 0);
        let allocated = allocation_counter::measure(|| {
            while let Some(cursor) = next.take() {
                let page = history.page(&query, cursor).unwrap();
                for (job, _, events) in page.jobs {
                    let first = if job.restarts + 1 == runs { 0 } else { job.restarts };
                    let expected = (first..=job.restarts).flat_map(|run| [run, run]);
                    assert!(events.iter().map(|event| event.run).eq(expected));
                    listed += 1;
                }
                next = page.next.map(Some);
            }
        });
        assert_eq!(listed, runs);
        allocated.bytes_total
    });
    assert!(many <= 12 * few, "{few} and {many} bytes");
}

fn conditions_that_are_stored_apart_are_part_of_their_job_until_it_is_rewritten(fixture: &Fixture) {
    let (mut store, mut job) = (fixture.take_over(), pending(200, 0));
    let targets = String::from_iter((1..=100).map(|id| format!(":{id}")));
    job.spec.dependency = format!("afterok{targets}").parse().unwrap();
    commit_jobs(&mut store, [job.clone()]);
    for state in [ConditionState::Open, ConditionState::Met] {
        let condition = &mut job.spec.dependency.conditions[7];
        (condition.state, condition.saw_failure) = (state, true);
        let change = ConditionChange::Set { job: job.id, index: 7, condition: condition.clone() };
        let stored = vec![(job.id, 7, condition.clone())];
        commit(&mut store, &Effects { conditions: vec![change], ..Effects::default() }, &[])
            .unwrap();
        assert_eq!(store.snapshot().unwrap().conditions, stored);
        assert_eq!(list(&store, &JobQuery::default()), [job.clone()]);
    }
    let conditions = vec![ConditionChange::Forget(job.id)];
    commit(&mut store, &Effects { conditions, ..effects_of([job.clone()]) }, &[]).unwrap();
    assert_eq!(store.snapshot().unwrap().conditions, []);
    assert_eq!(list(&store, &JobQuery::default()), [job]);
}
