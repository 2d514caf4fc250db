//! Keeps the newest trace records, with tables and a thread of their own. It is no part of any
//! commit, so whatever becomes of it, no job is touched: records are dropped, and counted.

use std::sync::mpsc::{Receiver, SyncSender, sync_channel};
use std::time::Duration;

use anyhow::{Context, Result};
use crane_model::{Config, Job, TraceKind, TraceRecord};
use crane_protos::Message;
use jiff::Timestamp;
use tokio::sync::oneshot;
use tracing::warn;

use crate::store::sql::{Connection, Location, Row, values};

const SQLITE: &str = "
    PRAGMA journal_mode = WAL;
    PRAGMA synchronous = NORMAL;
    CREATE TABLE IF NOT EXISTS owner (store INTEGER NOT NULL, since INTEGER NOT NULL) STRICT;
    CREATE TABLE IF NOT EXISTS records (
        position INTEGER PRIMARY KEY, job INTEGER NOT NULL, record BLOB NOT NULL
    ) STRICT;
    CREATE INDEX IF NOT EXISTS records_by_job ON records (job);";

/// Beside the store, so that they pass from one controller to the next.
const POSTGRES: &str = "
    SET synchronous_commit = off;
    CREATE SCHEMA IF NOT EXISTS trace;
    SET search_path = trace;
    CREATE TABLE IF NOT EXISTS owner (store BIGINT NOT NULL, since BIGINT NOT NULL);
    CREATE TABLE IF NOT EXISTS records (
        position BIGINT GENERATED ALWAYS AS IDENTITY PRIMARY KEY, job BIGINT, record BYTEA NOT NULL
    );
    CREATE INDEX IF NOT EXISTS records_by_job ON records (job);";

const MOST_BATCHES: usize = 4096;
/// The most of one job's that a reply carries.
const MOST_PER_JOB: usize = 200_000;
const PATIENCE: Duration = Duration::from_secs(10);

#[derive(Clone)]
pub(crate) struct Tracer(SyncSender<Errand>);

enum Errand {
    /// With how many to keep.
    Write(Vec<TraceRecord>, u64),
    /// It goes through the same queue, so it sees all that was noted before it.
    Read(Box<Job>, oneshot::Sender<Result<Found>>),
}

#[derive(Default)]
pub(crate) struct Found {
    pub records: Vec<TraceRecord>,
    /// Some of the job's may have made way for newer ones.
    pub is_cut: bool,
}

impl Tracer {
    /// `store` is the identity of the store whose job ids the records have.
    pub(crate) fn start(config: &Config, store: u64) -> std::io::Result<Self> {
        let own_file = || Location::File(config.paths.traces());
        let place = config.database.clone().map_or_else(own_file, Location::Server);
        let (errands, inbox) = sync_channel(MOST_BATCHES);
        let now = Timestamp::now();
        std::thread::Builder::new()
            .name("tracer".to_owned())
            .spawn(move || serve(&inbox, &place, store, now))?;
        Ok(Self(errands))
    }

    pub(crate) fn note(&self, records: Vec<TraceRecord>, keep: u64) {
        let count = records.len();
        if count > 0 && keep > 0 && self.0.try_send(Errand::Write(records, keep)).is_err() {
            crane_trace::count_lost(count);
        }
    }

    pub(crate) async fn read(&self, job: Job) -> Result<Found> {
        let (reply, answer) = oneshot::channel();
        self.0.try_send(Errand::Read(Box::new(job), reply)).ok();
        let answer = tokio::time::timeout(PATIENCE, answer).await;
        answer.ok().and_then(Result::ok).context("they are too slow in coming")?
    }
}

fn serve(inbox: &Receiver<Errand>, place: &Location, store: u64, started_at: Timestamp) {
    let (mut database, mut was_working) = (open(place, store, started_at).ok(), true);
    // After a failure it is opened afresh, so it works again once the disk has room or the file is gone.
    let mut attempt = |work: &mut dyn FnMut(&mut Connection) -> Result<()>| {
        let mut connection =
            database.take().map_or_else(|| open(place, store, Timestamp::now()), Ok)?;
        work(&mut connection).map(|()| database = Some(connection))
    };
    while let Ok(first) = inbox.recv() {
        let (mut records, mut keep, mut reads) = (Vec::new(), 0, Vec::new());
        for errand in std::iter::once(first).chain(inbox.try_iter()).take(MOST_BATCHES) {
            match errand {
                Errand::Write(more, most) => (_, keep) = (records.extend(more), most),
                Errand::Read(job, reply) => reads.push((job, reply)),
            }
        }
        if !records.is_empty() {
            let written = attempt(&mut |connection| write(connection, &records, keep));
            if let Err(error) = &written {
                crane_trace::count_lost(records.len());
                was_working.then(|| warn!("cannot keep trace records: {error:#}"));
            }
            was_working = written.is_ok();
        }
        for (job, reply) in reads {
            let mut found = Found::default();
            let result = attempt(&mut |connection| read(connection, &job).map(|read| found = read));
            reply.send(result.map(|()| found)).ok();
        }
    }
}

/// If it is new or another store's, it has records from `now` on.
fn open(place: &Location, store: u64, now: Timestamp) -> Result<Connection> {
    let mut connection = place.connect()?;
    connection.script(connection.pick(SQLITE, POSTGRES))?;
    if connection.first("SELECT store FROM owner", values![])? != Some(store.cast_signed()) {
        connection.script("DELETE FROM records; DELETE FROM owner")?;
        connection
            .execute("INSERT INTO owner VALUES (?1, ?2)", values![store, now.as_microsecond()])?;
    }
    Ok(connection)
}

fn write(connection: &mut Connection, records: &[TraceRecord], keep: u64) -> Result<()> {
    let insert = "INSERT INTO records (job, record) VALUES (?1, ?2)";
    let prune = "DELETE FROM records WHERE position <= (SELECT max(position) FROM records) - ?1";
    let inserts = records.iter().map(|record| (insert, values![record.job.0, record.to_bytes()]));
    connection.writing(|connection| connection.execute_all(inserts.chain([(prune, values![keep])])))
}

fn read(connection: &mut Connection, job: &Job) -> Result<Found> {
    let sql = "SELECT record FROM records WHERE job IN (?1, ?2) ORDER BY position LIMIT ?3";
    let mut records: Vec<TraceRecord> =
        connection.records(sql, values![job.id.0, job.family().0, MOST_PER_JOB as u64])?;

    let sql = "SELECT position, record FROM records ORDER BY position LIMIT 1";
    let decode = |row: Row<'_>| Ok((row.get::<u64>(0)?, row.record::<TraceRecord>(1)?));
    let oldest = connection.rows(sql, values![], decode)?.pop();
    let since = connection.first("SELECT since FROM owner", values![])?.unwrap_or_default();
    let since = Timestamp::from_microsecond(since)?;
    let horizon =
        oldest.filter(|(position, _)| *position > 1).map_or(since, |(_, oldest)| oldest.at);
    let is_cut = job.submitted_at < horizon || records.len() == MOST_PER_JOB;
    records.retain(|record| {
        record.job == job.id
            || (record.run == 0 && matches!(record.kind, TraceKind::Waiting { .. }))
    });
    Ok(Found { records, is_cut })
}
