//! What holds of a store, on SQLite and on PostgreSQL alike.

#[allow(dead_code, unreachable_pub)]
#[path = "../../../tests/harness/postgres.rs"]
mod server;

use std::collections::BTreeSet;
use std::time::Duration;

use std::os::unix::ffi::OsStrExt;

use crane_model::{
    Config, JobId, JobQuery, JobSpec, Payload, StepSelection, SubmissionKey, User, bounds,
};
use jiff::Timestamp;
use tempfile::TempDir;

use self::server::Postgres;
use super::sql::{Location, values};
use super::*;
use crate::core::{Association, Cluster, Effects, Now, Packed, Usage};

const NOW: Now = Now { wall: Timestamp::UNIX_EPOCH, monotonic: Duration::ZERO };

struct Place {
    config: Config,
    folder: TempDir,
    server: Option<Postgres>,
}

impl Place {
    fn new(server: Option<Postgres>) -> Self {
        let folder = tempfile::tempdir().unwrap();
        let database = server.as_ref().map(|server| format!("Database: {}", server.url()));
        let text = "CraneBaseDir: .\nNodes: {name: n1, cpu: 1, memory: 1G}\n".to_owned();
        let path = folder.path().join("config.yaml");
        let config = Config::parse(&(text + &database.unwrap_or_default()), &path).unwrap();
        Self { config, folder, server }
    }

    fn location(&self) -> Location {
        Location::of(&self.config)
    }

    fn sql(&self, for_sqlite: &str, for_postgres: &str) {
        let mut connection = schema::open(&self.location()).unwrap();
        connection.script(connection.pick(for_sqlite, for_postgres)).unwrap();
    }

    /// As after the last leader's lease has run out.
    fn take_over(&self) -> Writer {
        self.sql("", "UPDATE cluster SET lease_until = '-infinity'");
        Writer::take_over(&self.location()).unwrap().unwrap()
    }

    /// The first of `count` jobs starts, and the others wait.
    fn work(&self, store: &mut Writer, count: u8) -> (Effects, Vec<Submission>) {
        let mut cluster = Cluster::restore(
            self.config.clone(),
            0,
            store.snapshot().unwrap(),
            store.unfinished_jobs(),
            NOW,
        )
        .unwrap();
        cluster.node_connected(&"n1".parse().unwrap(), "boot".into(), &[], Vec::new(), NOW);
        let submit = |_| {
            let (payload, user) = (Digested::new(payload()), User { uid: 7, gid: 7 }.into());
            let accepted =
                cluster.submit_job(user, JobSpec::default(), payload.digests, Vec::new(), NOW);
            let key = SubmissionKey(crane_process::random());
            Submission { key, step: accepted.unwrap().step, payload: Some(payload) }
        };
        let submissions = (0..count).map(submit).collect();
        let mut effects = cluster.finish_batch(NOW);
        let longest =
            crane_process::random::<{ bounds::NAME.most }>().map(|byte| char::from(byte % 94 + 33));
        let accounts =
            ["7".into(), "a\0'".into(), longest.iter().collect()].map(Association::Account);
        let holders = [Association::User(7)].into_iter().chain(accounts);
        effects.usage =
            holders.map(|holder| Usage { holder, cpu_seconds: 0.1, at: NOW.wall }).collect();
        (effects, submissions)
    }

    fn fill(&self, store: &mut Writer, count: u8) -> (Effects, Vec<Submission>) {
        let (effects, submissions) = self.work(store, count);
        commit(store, &effects, &submissions).unwrap();
        (effects, submissions)
    }
}

fn commit(store: &mut Writer, effects: &Effects, submissions: &[Submission]) -> anyhow::Result<()> {
    store.commit(&[Batch { number: store.last_batch() + 1, effects, submissions }])
}

fn payload() -> Payload {
    let bytes = |bytes: &[u8]| std::ffi::OsStr::from_bytes(bytes).to_owned();
    Payload { script: bytes(b"#!/bin/sh\n\xff'\\"), environment: bytes(b"A=1\0B=\xfe\0") }
}

fn records(store: &Writer) -> BTreeSet<Vec<u8>> {
    store.unfinished_jobs().map(|job| job.unwrap().to_bytes()).collect()
}

/// All that can be read from it, in one order.
fn contents(store: &mut Writer) -> String {
    let mut snapshot = store.snapshot().unwrap();
    snapshot.usage.sort_by_key(|usage| format!("{usage:?}"));
    let query = JobQuery { steps: StepSelection::All, events: true, ..JobQuery::default() };
    format!(
        "{snapshot:?} {:?} {:?}",
        records(store),
        store.history().page(&query, None).unwrap().jobs
    )
}

macro_rules! on_both {
    ($($test:ident),* $(,)?) => {
        mod on_sqlite {
            $(#[test] fn $test() { super::$test(&super::Place::new(None)) })*
        }
        mod on_postgresql {
            $(#[test] #[ignore = "needs PostgreSQL"] fn $test() {
                super::$test(&super::Place::new(Some(super::Postgres::start())))
            })*
        }
    };
}

on_both![
    a_store_keeps_its_identity_and_counts_its_controllers,
    the_next_controller_finds_all_that_was_committed,
    a_listing_comes_in_pages_with_each_job_once,
    a_commit_that_fails_leaves_nothing_and_the_next_one_works,
    a_deposed_writer_commits_nothing,
    a_store_of_a_later_format_is_refused,
    a_backup_has_everything_and_each_restoration_an_identity_of_its_own,
];

fn a_store_keeps_its_identity_and_counts_its_controllers(place: &Place) {
    let (first, second) = (place.take_over().epoch(), place.take_over().epoch());
    assert_eq!((second.identity, second.epoch), (first.identity, first.epoch + 1));
    assert_ne!(Place::new(None).take_over().epoch().identity, first.identity);
}

fn the_next_controller_finds_all_that_was_committed(place: &Place) {
    let (effects, submissions) = place.fill(&mut place.take_over(), 3);
    let mut store = place.take_over();
    let snapshot = store.snapshot().unwrap();
    let jobs = records(&store);
    assert_eq!((snapshot.last_job, jobs), (3, effects.jobs.iter().map(Packed::to_bytes).collect()));
    let written = Vec::from_iter(effects.steps.into_iter().map(Packed::into_inner));
    assert_eq!((snapshot.steps.len(), &snapshot.steps), (1, &written));
    assert!(
        effects
            .usage
            .iter()
            .all(|usage| snapshot.usage.iter().any(|kept| kept.holder == usage.holder))
    );
    assert_eq!(
        store.history().submitted(submissions[1].key).unwrap().value,
        Some(submissions[1].step)
    );
    assert_eq!(store.history().submitted(SubmissionKey([0; 16])).unwrap().value, None);
    assert_eq!(store.payload(Digested::new(payload()).digests).unwrap(), payload());

    let query = JobQuery { steps: StepSelection::All, events: true, ..JobQuery::of(JobId(1)) };
    let (_, steps, events) = store.history().page(&query, None).unwrap().jobs.remove(0);
    let own = effects.events.into_iter().filter(|(job, _)| *job == JobId(1));
    assert_eq!((steps, events), (written, own.map(|(_, event)| event).collect()));
}

fn a_listing_comes_in_pages_with_each_job_once(place: &Place) {
    let mut store = place.take_over();
    (0..3).for_each(|_| drop(place.fill(&mut store, 200)));
    let ids: Vec<JobId> = (1..=600).map(JobId).collect();
    let found = store.history().last_runs(ids.clone()).unwrap().value;
    assert_eq!(found.iter().map(|job| job.id).collect::<Vec<_>>(), ids);
    let page = store.history().page(&JobQuery::default(), None).unwrap();
    assert_eq!((page.jobs.len(), page.next), (256, Some(Cursor::after(JobId(256), 0))));
}

fn a_commit_that_fails_leaves_nothing_and_the_next_one_works(place: &Place) {
    let mut store = place.take_over();
    let (_, earlier) = place.fill(&mut store, 1);
    let before = contents(&mut store);
    let (effects, mut submissions) = place.work(&mut store, 50);
    submissions.extend(earlier);
    assert!(!is_cut_off(&commit(&mut store, &effects, &submissions).unwrap_err()));
    assert_eq!(contents(&mut store), before);
    commit(&mut store, &effects, &submissions[..50]).unwrap();
    assert_eq!(store.snapshot().unwrap().last_job, 51);
}

fn a_deposed_writer_commits_nothing(place: &Place) {
    let (mut old, mut new) = (place.take_over(), place.take_over());
    let (effects, submissions) = place.work(&mut old, 1);
    assert!(commit(&mut old, &effects, &submissions).unwrap_err().is::<Fenced>());
    assert_eq!(new.snapshot().unwrap().last_job, 0);
}

fn a_store_of_a_later_format_is_refused(place: &Place) {
    place.sql("PRAGMA user_version = 99", "UPDATE cluster SET format = 99");
    let look = || match &place.server {
        Some(server) => server.ask("SELECT xmin, * FROM cluster").into_bytes(),
        None => std::fs::read(place.config.paths.store()).unwrap(),
    };
    let before = look();
    let error = Writer::take_over(&place.location()).err().unwrap();
    assert!(error.to_string().contains("it has format 99"), "{error}");
    assert_eq!(look(), before);
}

fn a_backup_has_everything_and_each_restoration_an_identity_of_its_own(place: &Place) {
    let (mut store, file) = (place.take_over(), place.folder.path().join("backup.db"));
    (0..5).for_each(|_| drop(place.fill(&mut store, 250)));
    assert_eq!(back_up(&place.config, &file).unwrap(), 1250);

    let mut identities = vec![store.epoch().identity];
    for other in [Place::new(None), Place::new(place.server.as_ref().map(|_| Postgres::start()))] {
        assert_eq!(import(&other.config, &file).unwrap(), 1250);
        assert!(format!("{:#}", import(&other.config, &file).unwrap_err()).contains("been used"));
        let mut restored = other.take_over();
        assert_eq!(contents(&mut restored), contents(&mut store));
        assert_eq!(restored.payload(Digested::new(payload()).digests).unwrap(), payload());
        other.fill(&mut restored, 1);
        assert!(!identities.contains(&restored.epoch().identity));
        identities.push(restored.epoch().identity);
    }
}

#[test]
fn a_file_of_each_earlier_format_is_brought_up_to_date_and_keeps_what_it_held() {
    for format in 1..3 {
        let place = Place::new(None);
        let mut old = place.location().connect().unwrap();
        old.script(&schema::SQLITE[..format].concat()).unwrap();
        old.script("INSERT INTO usage VALUES (5, 60.0, 0), ('5', 30.0, 0)").unwrap();
        old.script(&format!("UPDATE cluster SET epoch = 7; PRAGMA user_version = {format}"))
            .unwrap();

        let mut store = place.take_over();
        assert_eq!(store.epoch().epoch, 8);
        let usage = store.snapshot().unwrap().usage.into_iter();
        let usage: Vec<_> = usage.map(|usage| (usage.holder, usage.cpu_seconds)).collect();
        assert_eq!(usage, [(Association::Account("5".into()), 30.0), (Association::User(5), 60.0)]);
        assert!(schema::pending(&mut old).unwrap().is_empty());
    }
}

#[test]
#[ignore = "needs PostgreSQL"]
fn a_lease_keeps_others_out_until_it_ends_even_if_its_holder_is_stopped_in_a_transaction() {
    let place = Place::new(Some(Postgres::start()));
    let _leader = place.take_over();
    let mut stopped = place.location().connect().unwrap();
    stopped.script("SET idle_in_transaction_session_timeout = 0").unwrap();
    stopped.script("BEGIN; SELECT FROM cluster FOR KEY SHARE").unwrap();
    place.sql("", "UPDATE cluster SET lease_until = 'infinity'");
    assert!(Writer::take_over(&place.location()).unwrap().is_none());
    assert_eq!(stopped.first("SELECT epoch FROM cluster", values![]).unwrap(), Some(1));

    assert_eq!(place.take_over().epoch().epoch, 2);
    assert!(is_cut_off(&stopped.script("COMMIT").unwrap_err()));
}
