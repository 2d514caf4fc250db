//! One blocking interface to SQLite and PostgreSQL. Statements number their parameters, as in `?1`.

use std::fmt;
use std::fs::DirBuilder;
use std::os::unix::fs::DirBuilderExt;
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::Result;
use crane_model::config::{Config, Database};
use crane_model::text::Printable;
use crane_protos::Message;
use rusqlite::config::DbConfig;
use rusqlite::types::FromSql;
use rusqlite::{OpenFlags, params_from_iter};

use super::network_fs;
use super::postgres::Session;
pub(crate) use super::values::{Parameter, Row, Value, values};

/// With a rollback journal, a commit waits for every reader, and that may be a whole backup.
const ROLLBACK_JOURNAL_BUSY_TIMEOUT: Duration = Duration::from_secs(60);

#[derive(Clone)]
pub enum Location {
    File(PathBuf),
    Server(Database),
}

impl Location {
    pub fn of(config: &Config) -> Self {
        config.database.clone().map_or_else(|| Self::File(config.paths.store()), Self::Server)
    }

    /// Creates the SQLite file if it does not exist.
    pub fn connect(&self) -> Result<Connection> {
        let Self::File(path) = self else { return self.connect_to_read() };
        // Scripts and environments are private.
        let private = |dir| DirBuilder::new().recursive(true).mode(0o700).create(dir);
        path.parent().map(private).transpose()?;
        Connection::sqlite(path, OpenFlags::default())
    }

    pub fn connect_to_read(&self) -> Result<Connection> {
        let reading = OpenFlags::SQLITE_OPEN_READ_ONLY | OpenFlags::SQLITE_OPEN_NO_MUTEX;
        match self {
            Self::File(path) => Connection::sqlite(path, reading),
            Self::Server(database) => Session::open(database).map(Connection::Postgres),
        }
    }

    /// The name of the network file system that an existing SQLite file is on, if it is on one.
    pub(crate) fn network_file_system(&self) -> Option<&'static str> {
        if let Self::File(path) = self { network_fs::name(path) } else { None }
    }

    /// The statement that gives an existing SQLite file a journal that is safe where the file is.
    pub(crate) fn set_journal_mode(&self) -> &'static str {
        match self.network_file_system() {
            Some(_) => "PRAGMA journal_mode = TRUNCATE",
            None => "PRAGMA journal_mode = WAL",
        }
    }
}

impl fmt::Display for Location {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::File(path) => Printable(path).fmt(f),
            Self::Server(database) => database.fmt(f),
        }
    }
}

/// Its methods block, so async code must not call them.
pub enum Connection {
    Sqlite(rusqlite::Connection),
    Postgres(Session),
}

impl Connection {
    fn sqlite(path: &Path, flags: OpenFlags) -> Result<Self> {
        let connection = rusqlite::Connection::open_with_flags(path, flags)?;
        // Without the query planner stability guarantee, some statements are planned again for each
        // set of parameters.
        connection.set_db_config(DbConfig::SQLITE_DBCONFIG_ENABLE_QPSG, true)?;
        connection.set_prepared_statement_cache_capacity(64);
        if network_fs::name(path).is_some() {
            connection.busy_timeout(ROLLBACK_JOURNAL_BUSY_TIMEOUT)?;
        }
        Ok(Self::Sqlite(connection))
    }

    /// Runs `work` with this limit on each wait for a PostgreSQL server, in place of the usual one.
    pub(crate) fn with_deadline<T>(
        &mut self,
        mut deadline: Duration,
        work: impl FnOnce(&mut Self) -> T,
    ) -> T {
        let mut swap = |connection: &mut Self| {
            if let Self::Postgres(session) = connection {
                std::mem::swap(&mut session.deadline, &mut deadline);
            }
        };
        swap(self);
        let result = work(self);
        swap(self);
        result
    }

    pub fn pick<T>(&self, for_sqlite: T, for_postgres: T) -> T {
        if matches!(self, Self::Sqlite(_)) { for_sqlite } else { for_postgres }
    }

    /// Runs statements that have no parameters and no results.
    pub fn script(&mut self, sql: &str) -> Result<()> {
        match self {
            Self::Sqlite(connection) => Ok(connection.execute_batch(sql)?),
            Self::Postgres(session) => session.script(sql),
        }
    }

    /// Runs statements in order. On PostgreSQL they are pipelined.
    pub fn execute_all<'a>(
        &mut self,
        mut statements: impl Iterator<Item = (&'a str, Vec<Value>)>,
    ) -> Result<()> {
        match self {
            Self::Sqlite(connection) => statements.try_for_each(|(sql, values)| {
                Ok(connection.prepare_cached(sql)?.execute(params_from_iter(values)).map(drop)?)
            }),
            Self::Postgres(session) => session.execute_all(statements),
        }
    }

    pub fn execute(&mut self, sql: &str, values: Vec<Value>) -> Result<()> {
        self.execute_all(std::iter::once((sql, values)))
    }

    /// Passes each row to `take` as it arrives.
    pub fn each(
        &mut self,
        sql: &str,
        values: Vec<Value>,
        mut take: impl FnMut(Row<'_>) -> Result<()>,
    ) -> Result<()> {
        let connection = match self {
            Self::Sqlite(connection) => connection,
            Self::Postgres(session) => return session.each(sql, &values, &mut take),
        };
        let mut statement = connection.prepare_cached(sql)?;
        let columns = 0..statement.column_count();
        let mut rows = statement.query(params_from_iter(values))?;
        while let Some(row) = rows.next()? {
            let row: Result<Vec<_>, _> = columns.clone().map(|index| row.get_ref(index)).collect();
            take(Row(&row?))?;
        }
        Ok(())
    }

    pub fn rows<T>(
        &mut self,
        sql: &str,
        values: Vec<Value>,
        read: impl Fn(Row<'_>) -> Result<T>,
    ) -> Result<Vec<T>> {
        let mut all = Vec::new();
        self.each(sql, values, |row| read(row).map(|one| all.push(one)))?;
        Ok(all)
    }

    pub fn records<T: Message>(&mut self, sql: &str, values: Vec<Value>) -> Result<Vec<T>> {
        self.rows(sql, values, |row| row.record(0))
    }

    /// The first column of the first row.
    pub fn first<T: FromSql>(&mut self, sql: &str, values: Vec<Value>) -> Result<Option<T>> {
        Ok(self.rows(sql, values, |row| row.get(0))?.into_iter().next())
    }

    /// Runs `work` in a transaction that sees one snapshot of the store.
    pub fn reading<T>(&mut self, work: impl FnOnce(&mut Self) -> Result<T>) -> Result<T> {
        self.within(self.pick("BEGIN", "BEGIN ISOLATION LEVEL REPEATABLE READ"), work)
    }

    /// Runs `work` in a write transaction, which is rolled back on any error.
    pub fn writing<T>(&mut self, work: impl FnOnce(&mut Self) -> Result<T>) -> Result<T> {
        self.within(self.pick("BEGIN IMMEDIATE", "BEGIN ISOLATION LEVEL READ COMMITTED"), work)
    }

    fn within<T>(&mut self, begin: &str, work: impl FnOnce(&mut Self) -> Result<T>) -> Result<T> {
        self.script(begin)?;
        let result = work(self).and_then(|done| self.script("COMMIT").map(|()| done));
        result.inspect_err(|_| drop(self.script("ROLLBACK")))
    }
}
