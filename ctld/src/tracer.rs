//! Keeps the newest trace records, in a database and a thread of their own. It is no part of any
//! commit, so whatever becomes of it, no job is touched: records are dropped, and counted.

use std::path::{Path, PathBuf};
use std::sync::mpsc::{Receiver, SyncSender, sync_channel};
use std::time::Duration;

use anyhow::{Context, Result};
use crane_model::{Job, TraceKind, TraceRecord};
use crane_protos::Message;
use jiff::Timestamp;
use rusqlite::{Connection, OptionalExtension, params};
use tokio::sync::oneshot;
use tracing::warn;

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
    pub(crate) fn start(path: PathBuf, store: u64) -> std::io::Result<Self> {
        let (errands, inbox) = sync_channel(MOST_BATCHES);
        let now = Timestamp::now();
        std::thread::Builder::new()
            .name("tracer".to_owned())
            .spawn(move || serve(&inbox, &path, store, now))?;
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

fn serve(inbox: &Receiver<Errand>, path: &Path, store: u64, started_at: Timestamp) {
    let (mut database, mut was_working) = (open(path, store, started_at).ok(), true);
    // After a failure it is opened afresh, so it works again once the disk has room or the file is gone.
    let mut attempt = |work: &mut dyn FnMut(&mut Connection) -> Result<()>| {
        let mut connection =
            database.take().map_or_else(|| open(path, store, Timestamp::now()), Ok)?;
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
fn open(path: &Path, store: u64, now: Timestamp) -> Result<Connection> {
    let connection = Connection::open(path)?;
    connection.execute_batch(
        "PRAGMA journal_mode = WAL;
         PRAGMA synchronous = NORMAL;
         CREATE TABLE IF NOT EXISTS owner (store INTEGER NOT NULL, since INTEGER NOT NULL) STRICT;
         CREATE TABLE IF NOT EXISTS records (
             position INTEGER PRIMARY KEY, job INTEGER NOT NULL, record BLOB NOT NULL
         ) STRICT;
         CREATE INDEX IF NOT EXISTS records_by_job ON records (job);",
    )?;
    let store = store.cast_signed();
    if connection.query_row("SELECT store FROM owner", [], |row| row.get(0)).optional()?
        != Some(store)
    {
        connection.execute_batch("DELETE FROM records; DELETE FROM owner")?;
        connection.execute("INSERT INTO owner VALUES (?, ?)", [store, now.as_microsecond()])?;
    }
    Ok(connection)
}

fn write(connection: &mut Connection, records: &[TraceRecord], keep: u64) -> Result<()> {
    let transaction = connection.transaction()?;
    for record in records {
        let mut insert =
            transaction.prepare_cached("INSERT INTO records (job, record) VALUES (?, ?)")?;
        insert.execute(params![record.job.0, record.to_bytes()])?;
    }
    let sql = "DELETE FROM records WHERE position <= ? - ?";
    transaction.prepare_cached(sql)?.execute(params![transaction.last_insert_rowid(), keep])?;
    Ok(transaction.commit()?)
}

fn read(connection: &Connection, job: &Job) -> Result<Found> {
    let decode = |row: &rusqlite::Row<'_>| -> Result<(u64, TraceRecord)> {
        Ok((row.get(0)?, TraceRecord::from_bytes(row.get_ref(1)?.as_blob()?)?))
    };
    let sql = "SELECT position, record FROM records WHERE job IN (?, ?) ORDER BY position LIMIT ?";
    let mut statement = connection.prepare(sql)?;
    let rows = statement.query_and_then(params![job.id.0, job.family().0, MOST_PER_JOB], decode)?;
    let mut records: Vec<TraceRecord> = rows.map(|row| Ok(row?.1)).collect::<Result<_>>()?;

    let sql = "SELECT position, record FROM records ORDER BY position LIMIT 1";
    let oldest = connection.prepare(sql)?.query_and_then([], decode)?.next().transpose()?;
    let since = connection.query_row("SELECT since FROM owner", [], |row| row.get(0))?;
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
