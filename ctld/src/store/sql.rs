//! One way to talk to SQLite and to PostgreSQL. Statements number their parameters, as in `?1`.

use std::fmt;
use std::fs::DirBuilder;
use std::os::unix::fs::DirBuilderExt;
use std::path::{Path, PathBuf};

use anyhow::Result;
use crane_model::{Config, Database, Printable};
use crane_protos::Message;
use rusqlite::config::DbConfig;
pub(crate) use rusqlite::types::Value;
use rusqlite::types::{FromSql, ValueRef};
use rusqlite::{OpenFlags, params_from_iter};

use super::postgres::Session;

#[derive(Clone)]
pub(crate) enum Location {
    File(PathBuf),
    Server(Database),
}

impl Location {
    pub(crate) fn of(config: &Config) -> Self {
        config.database.clone().map_or_else(|| Self::File(config.paths.store()), Self::Server)
    }

    /// A file is made if there is none.
    pub(crate) fn connect(&self) -> Result<Connection> {
        let Self::File(path) = self else { return self.connect_to_read() };
        // Scripts and environments are private.
        let private = |folder| DirBuilder::new().recursive(true).mode(0o700).create(folder);
        path.parent().map(private).transpose()?;
        Connection::sqlite(path, OpenFlags::default())
    }

    pub(crate) fn connect_to_read(&self) -> Result<Connection> {
        let reading = OpenFlags::SQLITE_OPEN_READ_ONLY | OpenFlags::SQLITE_OPEN_NO_MUTEX;
        match self {
            Self::File(path) => Connection::sqlite(path, reading),
            Self::Server(database) => Session::open(database).map(Connection::Postgres),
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

/// Its methods block, so they are not for async code.
pub(crate) enum Connection {
    Sqlite(rusqlite::Connection),
    Postgres(Session),
}

pub(crate) struct Row<'a>(pub &'a [ValueRef<'a>]);

impl Row<'_> {
    pub(crate) fn get<T: FromSql>(&self, column: usize) -> Result<T> {
        Ok(T::column_result(self.0[column])?)
    }

    pub(crate) fn record<T: Message>(&self, column: usize) -> Result<T> {
        Ok(T::from_bytes(self.0[column].as_blob()?)?)
    }
}

impl Connection {
    fn sqlite(path: &Path, flags: OpenFlags) -> Result<Self> {
        let connection = rusqlite::Connection::open_with_flags(path, flags)?;
        // Otherwise some statements are planned again for each set of values.
        connection.set_db_config(DbConfig::SQLITE_DBCONFIG_ENABLE_QPSG, true)?;
        connection.set_prepared_statement_cache_capacity(64);
        Ok(Self::Sqlite(connection))
    }

    pub(crate) fn pick<T>(&self, for_sqlite: T, for_postgres: T) -> T {
        if matches!(self, Self::Sqlite(_)) { for_sqlite } else { for_postgres }
    }

    /// Statements that have no parameters and no results.
    pub(crate) fn script(&mut self, sql: &str) -> Result<()> {
        match self {
            Self::Sqlite(connection) => Ok(connection.execute_batch(sql)?),
            Self::Postgres(session) => session.script(sql),
        }
    }

    /// In order, and without waiting for each one's answer before sending the next.
    pub(crate) fn execute_all<'a>(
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

    pub(crate) fn execute(&mut self, sql: &str, values: Vec<Value>) -> Result<()> {
        self.execute_all(std::iter::once((sql, values)))
    }

    pub(crate) fn each(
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

    pub(crate) fn rows<T>(
        &mut self,
        sql: &str,
        values: Vec<Value>,
        read: impl Fn(Row<'_>) -> Result<T>,
    ) -> Result<Vec<T>> {
        let mut all = Vec::new();
        self.each(sql, values, |row| read(row).map(|one| all.push(one)))?;
        Ok(all)
    }

    pub(crate) fn records<T: Message>(&mut self, sql: &str, values: Vec<Value>) -> Result<Vec<T>> {
        self.rows(sql, values, |row| row.record(0))
    }

    /// The first column of the first row.
    pub(crate) fn first<T: FromSql>(&mut self, sql: &str, values: Vec<Value>) -> Result<Option<T>> {
        Ok(self.rows(sql, values, |row| row.get(0))?.into_iter().next())
    }

    /// A transaction that sees the store as it was at one moment.
    pub(crate) fn reading<T>(&mut self, work: impl FnOnce(&mut Self) -> Result<T>) -> Result<T> {
        self.within(self.pick("BEGIN", "BEGIN ISOLATION LEVEL REPEATABLE READ"), work)
    }

    pub(crate) fn writing<T>(&mut self, work: impl FnOnce(&mut Self) -> Result<T>) -> Result<T> {
        self.within(self.pick("BEGIN IMMEDIATE", "BEGIN ISOLATION LEVEL READ COMMITTED"), work)
    }

    fn within<T>(&mut self, begin: &str, work: impl FnOnce(&mut Self) -> Result<T>) -> Result<T> {
        self.script(begin)?;
        let result = work(self).and_then(|done| self.script("COMMIT").map(|()| done));
        result.inspect_err(|_| drop(self.script("ROLLBACK")))
    }
}

/// What can be a statement's parameter.
pub(crate) trait Parameter {
    fn value(self) -> Value;
}

macro_rules! parameters {
    ($($kind:ty: |$taken:ident| $value:expr;)*) => {
        $(impl Parameter for $kind {
            fn value(self) -> Value {
                let $taken = self;
                $value.into()
            }
        })*
    };
}

parameters! {
    i64: |number| number;
    u32: |number| number;
    u64: |number| number.cast_signed();
    f64: |number| number;
    bool: |holds| holds;
    &str: |text| text.to_owned();
    &[u8]: |bytes| bytes.to_vec();
    Vec<u8>: |bytes| bytes;
    Option<u64>: |number| number.map(u64::cast_signed);
    Option<i64>: |number| number;
}

macro_rules! values {
    ($($value:expr),*) => { vec![$($crate::store::sql::Parameter::value($value)),*] };
}

pub(crate) use values;
