//! The SQLite store's tables, and the migrations that bring an older store up to date.

use anyhow::{Result, ensure};
use rusqlite::Connection;

/// Entry `n` takes a store from format `n` to format `n + 1`. A released entry never changes.
/// Each `record` is a message of job.proto, and the columns beside it exist only to find it.
const MIGRATIONS: &[&str] = &["
    CREATE TABLE cluster (identity INTEGER NOT NULL, epoch INTEGER NOT NULL) STRICT;
    INSERT INTO cluster VALUES (random(), 0);

    CREATE TABLE jobs (
        id INTEGER NOT NULL, run INTEGER NOT NULL, array INTEGER, ended_at INTEGER,
        record BLOB NOT NULL,
        PRIMARY KEY (id, run)
    ) STRICT, WITHOUT ROWID;
    CREATE INDEX unfinished_jobs ON jobs (id, run) WHERE ended_at IS NULL;
    CREATE INDEX array_tasks ON jobs (array, id, ended_at) WHERE array IS NOT NULL;

    CREATE TABLE steps (
        job INTEGER NOT NULL, run INTEGER NOT NULL, step INTEGER NOT NULL,
        finished INTEGER NOT NULL, record BLOB NOT NULL,
        PRIMARY KEY (job, run, step)
    ) STRICT, WITHOUT ROWID;

    CREATE TABLE events (position INTEGER PRIMARY KEY, job INTEGER NOT NULL, record BLOB NOT NULL) STRICT;
    CREATE INDEX events_by_job ON events (job);

    CREATE TABLE reservations (name TEXT PRIMARY KEY, record BLOB NOT NULL) STRICT;
    -- The holder is a uid or an account's name.
    CREATE TABLE usage (
        holder ANY PRIMARY KEY, cpu_seconds REAL NOT NULL, at INTEGER NOT NULL
    ) STRICT, WITHOUT ROWID;

    CREATE TABLE submissions (key BLOB PRIMARY KEY, record BLOB NOT NULL) STRICT, WITHOUT ROWID;
    CREATE TABLE payloads (digest BLOB PRIMARY KEY, contents BLOB NOT NULL) STRICT;
"];

/// Refuses a store from a later Crane before anything has written to it.
pub(super) fn check(connection: &Connection) -> Result<usize> {
    let format: usize = connection.pragma_query_value(None, "user_version", |row| row.get(0))?;
    let known = MIGRATIONS.len();
    ensure!(
        format <= known,
        "it has format {format}, and this version of Crane reads up to {known}"
    );
    Ok(format)
}

pub(super) fn migrate(connection: &mut Connection) -> Result<()> {
    let transaction = connection.transaction()?;
    for migration in &MIGRATIONS[check(&transaction)?..] {
        transaction.execute_batch(migration)?;
    }
    transaction.pragma_update(None, "user_version", MIGRATIONS.len())?;
    Ok(transaction.commit()?)
}
