//! The SQLite store's tables, and the migrations that bring an older store up to date.

use anyhow::{Result, ensure};
use rusqlite::Connection;

/// Entry `n` takes a store from format `n` to format `n + 1`. A released entry never changes.
/// Each `record` is a protobuf message, and the columns beside it exist only to find it.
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
",
"
    CREATE TABLE nodes (name TEXT PRIMARY KEY, record BLOB NOT NULL) STRICT;
    CREATE TABLE members (name TEXT PRIMARY KEY, record BLOB NOT NULL) STRICT;
    CREATE TABLE invitations (record BLOB NOT NULL) STRICT;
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

#[cfg(test)]
mod tests {
    use super::*;
    use crate::store::{Sqlite, Store};

    #[test]
    fn a_store_keeps_its_identity_and_counts_its_controllers() {
        let folder = tempfile::tempdir().unwrap();
        let take_over =
            |name| Sqlite::open(&folder.path().join(name)).unwrap().take_over().unwrap();
        let (first, second, other) = (take_over("a.db"), take_over("a.db"), take_over("b.db"));
        assert_eq!((second.identity, second.epoch), (first.identity, first.epoch + 1));
        assert_ne!(other.identity, first.identity);
    }

    #[test]
    fn a_store_of_each_earlier_format_is_brought_up_to_date_and_keeps_what_it_held() {
        for format in 1..MIGRATIONS.len() {
            let folder = tempfile::tempdir().unwrap();
            let path = folder.path().join("crane.db");
            let old = Connection::open(&path).unwrap();
            old.execute_batch(&MIGRATIONS[..format].concat()).unwrap();
            old.execute_batch(
                "UPDATE cluster SET epoch = 7; INSERT INTO usage VALUES (5, 60.0, 0)",
            )
            .unwrap();
            old.pragma_update(None, "user_version", format).unwrap();

            let mut store = Sqlite::open(&path).unwrap();
            assert_eq!(store.take_over().unwrap().epoch, 8);
            assert_eq!(store.snapshot().unwrap().usage[0].cpu_seconds, 60.0);
            assert_eq!(check(&old).unwrap(), MIGRATIONS.len());
        }
    }

    #[test]
    fn a_store_of_a_later_format_is_refused_untouched() {
        let folder = tempfile::tempdir().unwrap();
        let path = folder.path().join("crane.db");
        Connection::open(&path).unwrap().pragma_update(None, "user_version", 99).unwrap();
        let before = std::fs::read(&path).unwrap();
        assert!(Sqlite::open(&path).err().unwrap().to_string().contains("it has format 99"));
        assert_eq!(std::fs::read(&path).unwrap(), before);
    }
}
