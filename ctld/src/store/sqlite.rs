//! The store in one SQLite file.

use std::ffi::OsString;
use std::fs::DirBuilder;
use std::os::unix::ffi::{OsStrExt, OsStringExt};
use std::os::unix::fs::DirBuilderExt;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex, PoisonError};

use anyhow::Result;
use crane_model::{
    Digest, Event, EventKind, Job, JobId, JobQuery, Payload, PayloadRef, Step, StepId, StepKey,
    StepSelection, SubmissionKey,
};
use crane_protos::Message;
use jiff::Timestamp;
use rusqlite::types::{Value, ValueRef};
use rusqlite::{Connection, OpenFlags, Params, params};

use super::{Bookmark, Digested, History, Page, Store, Submission, Tenure, schema};
use crate::cluster::{Effects, Holder, Snapshot, Usage};

/// A query holds a read transaction for one page at a time, however slowly its client reads.
const PAGE: usize = 256;

pub(crate) struct Sqlite {
    connection: Connection,
    readers: Arc<Readers>,
}

impl Sqlite {
    pub(crate) fn open(path: &Path) -> Result<Self> {
        // Scripts and environments are private.
        path.parent()
            .map(|folder| DirBuilder::new().recursive(true).mode(0o700).create(folder))
            .transpose()?;
        let mut connection = Connection::open(path)?;
        schema::check(&connection)?;
        connection.pragma_update(None, "journal_mode", "WAL")?;
        connection.pragma_update(None, "synchronous", "FULL")?;
        schema::migrate(&mut connection)?;
        Ok(Self {
            connection,
            readers: Arc::new(Readers { path: path.to_owned(), idle: Mutex::default() }),
        })
    }

    fn contents(&self, digest: Digest) -> Result<OsString> {
        let mut statement =
            self.connection.prepare_cached("SELECT contents FROM payloads WHERE digest = ?")?;
        Ok(OsString::from_vec(statement.query_row([digest.0], |row| row.get(0))?))
    }
}

impl Store for Sqlite {
    fn take_over(&mut self) -> Result<Tenure> {
        let transaction = self.connection.transaction()?;
        let sql = "UPDATE cluster SET epoch = epoch + 1 RETURNING identity, epoch";
        let (identity, epoch): (i64, u64) = transaction.query_row(sql, [], |row| row.try_into())?;
        transaction.commit()?;
        Ok(Tenure { identity: identity.cast_unsigned(), epoch })
    }

    fn snapshot(&mut self) -> Result<Snapshot> {
        let connection = &self.connection;
        let steps = "SELECT steps.record FROM jobs CROSS JOIN steps ON job = id AND steps.run = jobs.run \
                     WHERE ended_at IS NULL AND NOT finished";
        Ok(Snapshot {
            last_job: connection
                .query_row("SELECT coalesce(max(id), 0) FROM jobs", [], |row| row.get(0))?,
            jobs: records(connection, "SELECT record FROM jobs WHERE ended_at IS NULL", [])?,
            steps: records(connection, steps, [])?,
            usage: connection
                .prepare("SELECT * FROM usage")?
                .query_and_then([], read_usage)?
                .collect::<Result<_>>()?,
            reservations: records(connection, "SELECT record FROM reservations", [])?,
            members: records(connection, "SELECT record FROM members", [])?,
            invitations: records(connection, "SELECT record FROM invitations", [])?,
            nodes: records(connection, "SELECT record FROM nodes", [])?,
        })
    }

    fn commit(&mut self, effects: &Effects, submissions: &[Submission]) -> Result<()> {
        let transaction = self.connection.transaction()?;
        let run = |sql: &str, values: &[&dyn rusqlite::ToSql]| {
            transaction.prepare_cached(sql)?.execute(values)
        };
        for Submission { key, step, payload: Digested { digests, payload } } in submissions {
            run("INSERT INTO submissions VALUES (?, ?)", params![key.0, step.to_bytes()])?;
            for (digest, contents) in
                [(digests.script, &payload.script), (digests.environment, &payload.environment)]
            {
                run(
                    "INSERT OR IGNORE INTO payloads VALUES (?, ?)",
                    params![digest.0, contents.as_bytes()],
                )?;
            }
        }
        for job in &effects.jobs {
            let ended_at = job.outcome().map(|outcome| outcome.at.as_microsecond());
            run(
                "REPLACE INTO jobs VALUES (?, ?, ?, ?, ?)",
                params![
                    job.id.0,
                    job.restarts,
                    job.array.as_ref().map(|part| part.job.0),
                    ended_at,
                    job.to_bytes()
                ],
            )?;
        }
        for step in &effects.steps {
            let StepKey { job, run: restarts, step: id } = step.key;
            let values =
                params![job.0, restarts, position(id), step.outcome.is_some(), step.to_bytes()];
            run("REPLACE INTO steps VALUES (?, ?, ?, ?, ?)", values)?;
        }
        for Usage { holder, cpu_seconds, at } in &effects.usage {
            let holder = match holder {
                Holder::User(uid) => Value::from(*uid),
                Holder::Account(name) => Value::from(name.clone()),
            };
            run(
                "REPLACE INTO usage VALUES (?, ?, ?)",
                params![holder, cpu_seconds, at.as_microsecond()],
            )?;
        }
        for (name, reservation) in &effects.reservations {
            match reservation {
                Some(reservation) => run(
                    "REPLACE INTO reservations VALUES (?, ?)",
                    params![name, reservation.to_bytes()],
                )?,
                None => run("DELETE FROM reservations WHERE name = ?", params![name])?,
            };
        }
        for node in &effects.nodes {
            run("REPLACE INTO nodes VALUES (?, ?)", params![node.name.as_str(), node.to_bytes()])?;
        }
        for (name, member) in &effects.members {
            let name = name.as_str();
            match member {
                Some(member) => {
                    run("REPLACE INTO members VALUES (?, ?)", params![name, member.to_bytes()])?
                }
                None => run("DELETE FROM members WHERE name = ?", params![name])?,
            };
        }
        if let Some(invitations) = &effects.invitations {
            run("DELETE FROM invitations", params![])?;
            for invitation in invitations {
                run("INSERT INTO invitations VALUES (?)", params![invitation.to_bytes()])?;
            }
        }
        for (job, event) in &effects.events {
            run(
                "INSERT INTO events (job, record) VALUES (?, ?)",
                params![job.0, event.to_bytes()],
            )?;
        }
        Ok(transaction.commit()?)
    }

    fn submitted(&mut self, key: SubmissionKey) -> Result<Option<StepKey>> {
        Ok(records(&self.connection, "SELECT record FROM submissions WHERE key = ?", [key.0])?
            .pop())
    }

    fn payload(&mut self, payload: PayloadRef) -> Result<Payload> {
        Ok(Payload {
            script: self.contents(payload.script)?,
            environment: self.contents(payload.environment)?,
        })
    }

    fn history(&self) -> Arc<dyn History> {
        self.readers.clone()
    }
}

struct Readers {
    path: PathBuf,
    idle: Mutex<Vec<Connection>>,
}

impl History for Readers {
    fn page(&self, query: &JobQuery, after: Option<Bookmark>) -> Result<Page> {
        let idle = || self.idle.lock().unwrap_or_else(PoisonError::into_inner);
        let spare = idle().pop();
        let mut connection = spare.map_or_else(
            || Connection::open_with_flags(&self.path, OpenFlags::SQLITE_OPEN_READ_ONLY),
            Ok,
        )?;
        let page = read_page(&*connection.transaction()?, query, after.unwrap_or((JobId(0), 0)))?;
        idle().push(connection);
        Ok(page)
    }
}

fn read_page(connection: &Connection, query: &JobQuery, (id, run): Bookmark) -> Result<Page> {
    let ids: Vec<u64> = query.ids.iter().map(|id| id.0).collect();
    let (index, ended) = match query.history {
        true => ("", "(ended_at IS NULL OR ended_at >= ?3)"),
        false => ("INDEXED BY unfinished_jobs", "ended_at IS NULL"),
    };
    let named = "SELECT value FROM json_each(?4)";
    let chosen = match (ids.is_empty(), query.exact) {
        (true, _) => "?4 IS NOT NULL".to_owned(),
        (false, true) => format!("id IN ({named})"),
        (false, false) => format!(
            "id IN ({named} UNION SELECT * FROM (SELECT DISTINCT id FROM jobs \
             WHERE array IN ({named}) AND id >= ?1 AND {ended} ORDER BY id LIMIT {PAGE} + 1))"
        ),
    };
    let runs = if query.all_runs {
        "TRUE"
    } else {
        "NOT EXISTS (SELECT 1 FROM jobs AS later WHERE later.id = jobs.id AND later.run > jobs.run)"
    };
    let sql = format!(
        "SELECT record FROM jobs {index} WHERE (id, run) > (?1, ?2) AND {ended} AND {chosen} AND {runs} \
         ORDER BY id, run LIMIT {PAGE}"
    );
    let since = query.since.map_or(i64::MIN, |since| since.as_microsecond());
    let found: Vec<Job> = records(connection, &sql, params![id.0, run, since, format!("{ids:?}")])?;

    let next = found.last().filter(|_| found.len() == PAGE).map(|job| (job.id, job.restarts));
    let mut jobs = Vec::new();
    for job in found.into_iter().filter(|job| query.admits(job)) {
        let steps = read_steps(connection, &job, query.steps)?;
        let events = if query.events { read_events(connection, &job)? } else { Vec::new() };
        jobs.push((job, steps, events));
    }
    Ok(Page { jobs, next })
}

/// A task's history begins with what was done to its array before it had a record of its own.
fn read_events(connection: &Connection, job: &Job) -> Result<Vec<Event>> {
    let sql = "SELECT record FROM events WHERE job = ?1 \
               AND position < (SELECT min(position) FROM events WHERE job = ?2) ORDER BY position";
    let mut history: Vec<Event> = records(connection, sql, [job.family().0, job.id.0])?;
    let started = history.iter().position(|event| matches!(event.kind, EventKind::Started { .. }));
    history.truncate(started.unwrap_or(usize::MAX));
    let sql = "SELECT record FROM events WHERE job = ? ORDER BY position";
    for event in records::<Event>(connection, sql, [job.id.0])? {
        event.add_to(&mut history);
    }
    Ok(history)
}

fn read_steps(connection: &Connection, job: &Job, selection: StepSelection) -> Result<Vec<Step>> {
    let (first, last, finished) = match selection {
        StepSelection::None => return Ok(Vec::new()),
        StepSelection::Unfinished => (i64::MIN, i64::MAX, false),
        StepSelection::All => (i64::MIN, i64::MAX, true),
        StepSelection::One(step) => (position(step), position(step), true),
    };
    let sql = "SELECT record FROM steps WHERE job = ? AND run = ? AND step BETWEEN ? AND ? AND finished <= ? ORDER BY step";
    records(connection, sql, params![job.id.0, job.restarts, first, last, finished])
}

fn read_usage(row: &rusqlite::Row<'_>) -> Result<Usage> {
    let holder = match row.get_ref(0)? {
        ValueRef::Text(_) => Holder::Account(row.get(0)?),
        _ => Holder::User(row.get(0)?),
    };
    Ok(Usage { holder, cpu_seconds: row.get(1)?, at: Timestamp::from_microsecond(row.get(2)?)? })
}

fn records<T: Message>(connection: &Connection, sql: &str, values: impl Params) -> Result<Vec<T>> {
    let mut statement = connection.prepare_cached(sql)?;
    statement
        .query_and_then(values, |row| Ok(T::from_bytes(row.get_ref(0)?.as_blob()?)?))?
        .collect()
}

/// A job has a script or is held by calloc, never both.
fn position(step: StepId) -> i64 {
    match step {
        StepId::Batch | StepId::Extern => -1,
        StepId::Numbered(number) => number.into(),
    }
}
