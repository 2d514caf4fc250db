//! What a commit stores, and which controller may commit.

use crane_ctld::testing::core::Effects;
use crane_ctld::testing::store::{Digested, Fenced, Store, Writer, is_cut_off};
use crane_model::api::{JobQuery, StepSelection, SubmissionKey};
use crane_model::job::JobId;
use crane_protos::Message;

use crate::fixture::{Fixture, commit, commit_jobs, fill, next_batch, unfinished_records};
use crate::records::{effects_of, payload, pending, primary_step, started};

on_both![
    a_store_keeps_its_identity_and_counts_its_controllers,
    the_next_controller_finds_all_that_was_committed,
    a_batch_with_nothing_to_store_does_not_touch_the_database,
    the_id_counter_outlives_the_jobs_rows,
    a_deposed_writer_commits_nothing,
];

fn a_store_keeps_its_identity_and_counts_its_controllers(fixture: &Fixture) {
    let (first, second) = (fixture.take_over().epoch(), fixture.take_over().epoch());
    assert_eq!((second.store, second.epoch), (first.store, first.epoch + 1));
    assert_ne!(Fixture::sqlite().take_over().epoch().store, first.store);
}

fn the_next_controller_finds_all_that_was_committed(fixture: &Fixture) {
    let (effects, submissions) = fill(&mut fixture.take_over(), 3);
    let mut store = fixture.take_over();
    let snapshot = store.snapshot().unwrap();
    assert_eq!((store.last_batch(), snapshot.last_job), (1, 3));
    assert_eq!(unfinished_records(&store), effects.jobs.iter().map(|job| job.to_bytes()).collect());
    let written = vec![primary_step(&started(pending(1, 0)))];
    assert_eq!(snapshot.steps, written);
    assert!(effects.usage.iter().all(|usage| snapshot.usage.contains(usage)));
    let submitted = |key| store.history().submitted(key).unwrap();
    assert_eq!(submitted(submissions[1].key), Some(submissions[1].step));
    assert_eq!(submitted(SubmissionKey([0; 16])), None);
    assert_eq!(store.payload(Digested::new(payload()).digests).unwrap(), payload());

    let query = JobQuery { steps: StepSelection::All, events: true, ..JobQuery::of(JobId(1)) };
    let (_, steps, events) = store.history().page(&query, None).unwrap().jobs.remove(0);
    let own = effects.events.into_iter().filter(|(job, _)| *job == JobId(1));
    assert_eq!((steps, events), (written, own.map(|(_, event)| event).collect()));
}

fn a_batch_with_nothing_to_store_does_not_touch_the_database(fixture: &Fixture) {
    // Any transaction of a deposed writer would fail.
    let (mut deposed, _leader) = (fixture.take_over(), fixture.take_over());
    commit(&mut deposed, &Effects { last_job: 9, ..Effects::default() }, &[]).unwrap();
    assert_eq!(deposed.last_batch(), 0);
}

fn the_id_counter_outlives_the_jobs_rows(fixture: &Fixture) {
    let mut store = fixture.take_over();
    commit(&mut store, &Effects { last_job: 50, ..effects_of([pending(40, 0)]) }, &[]).unwrap();
    commit_jobs(&mut store, [started(pending(40, 0))]);
    fixture.sql("DELETE FROM jobs", "DELETE FROM jobs");
    assert_eq!(fixture.take_over().snapshot().unwrap().last_job, 50);
}

fn a_deposed_writer_commits_nothing(fixture: &Fixture) {
    let (mut old, mut new) = (fixture.take_over(), fixture.take_over());
    let (effects, submissions) = next_batch(&mut old, 1);
    assert!(commit(&mut old, &effects, &submissions).unwrap_err().is::<Fenced>());
    assert!(!old.was_written(1).unwrap());
    assert_eq!(new.snapshot().unwrap().last_job, 0);
}

#[test]
#[ignore = "needs PostgreSQL"]
fn a_lease_keeps_others_out_until_it_ends_even_if_its_holder_is_stopped_in_a_transaction() {
    let fixture = Fixture::postgresql();
    let _leader = fixture.take_over();
    let mut stopped = fixture.location().connect().unwrap();
    stopped.script("SET idle_in_transaction_session_timeout = 0").unwrap();
    stopped.script("BEGIN; SELECT FROM cluster FOR KEY SHARE").unwrap();
    fixture.sql("", "UPDATE cluster SET lease_until = 'infinity'");
    assert!(Writer::take_over(&fixture.location()).unwrap().is_none());
    assert_eq!(stopped.first("SELECT epoch FROM cluster", Vec::new()).unwrap(), Some(1));

    assert_eq!(fixture.take_over().epoch().epoch, 2);
    assert!(is_cut_off(&stopped.script("COMMIT").unwrap_err()));
}
