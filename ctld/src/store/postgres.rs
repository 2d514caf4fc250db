//! A blocking connection to PostgreSQL, which takes and returns SQLite's five value types.

mod connect;
mod passfile;
mod tls;
mod url;

use std::collections::HashMap;
use std::pin::pin;
use std::sync::LazyLock;
use std::time::Duration;

use anyhow::{Result, bail};
use crane_model::config::Database;
use futures_util::TryStreamExt;
use futures_util::stream::FuturesOrdered;
use rusqlite::types::{Value, ValueRef};
use tokio::runtime::{Builder, Runtime};
use tokio_postgres::Statement;
use tokio_postgres::types::{ToSql, Type};

use self::connect::Link;
use self::url::Url;
use super::errors::NoAnswer;
use super::values::Row;

/// How long the server may take to answer a statement, or to send a query's next row.
const DEFAULT_DEADLINE: Duration = Duration::from_secs(30);

/// Every statement is meant to read an index in order, but may be planned while the tables are still
/// empty. The timeout for transactions frees the locks of a controller that is suspended in one. The
/// timeout for locks is shorter than the deadline, so that such a wait does not cost the connection.
/// A quiet cluster's sessions are idle for days, and older servers lack the last two timeouts.
const SETTINGS: &str = "
    SET enable_seqscan = off; SET enable_bitmapscan = off; SET jit = off;
    SET client_min_messages = error;
    SET statement_timeout = 0; SET idle_in_transaction_session_timeout = '10s';
    SELECT set_config('lock_timeout', '25s', false) WHERE current_setting('lock_timeout') = '0';
    SELECT set_config('synchronous_commit', 'on', false)
        WHERE current_setting('synchronous_commit') = 'off';
    SELECT set_config(name, '0', false)
        FROM unnest(ARRAY['idle_session_timeout', 'transaction_timeout']) AS name
        WHERE current_setting(name, true) IS NOT NULL";

/// Whichever thread is waiting for an answer drives all the connections.
static RUNTIME: LazyLock<Runtime> = LazyLock::new(|| {
    Builder::new_current_thread()
        .enable_all()
        .build()
        .expect("a runtime needs only file descriptors")
});

pub struct Session {
    link: Link,
    statements: HashMap<String, Statement>,
    pub(super) deadline: Duration,
}

impl Session {
    pub(super) fn open(database: &Database) -> Result<Self> {
        let url = Url::parse(&database.url(), |name| std::env::var(name).ok())?;
        let link = RUNTIME.block_on(connect::connect(&url))?;
        let mut session = Self { link, statements: HashMap::new(), deadline: url.connect_timeout };
        session.script(SETTINGS)?;
        Ok(Self { deadline: DEFAULT_DEADLINE, ..session })
    }

    pub(super) fn script(&mut self, sql: &str) -> Result<()> {
        RUNTIME.block_on(self.answer(self.link.client.batch_execute(sql)))
    }

    /// Closes the connection if the deadline passes, so that later statements fail at once.
    async fn answer<T>(
        &self,
        request: impl Future<Output = Result<T, tokio_postgres::Error>>,
    ) -> Result<T> {
        let Ok(answer) = tokio::time::timeout(self.deadline, request).await else {
            self.link.close();
            bail!(NoAnswer(self.deadline));
        };
        Ok(answer?)
    }

    pub(super) fn execute_all<'a>(
        &mut self,
        statements: impl Iterator<Item = (&'a str, Vec<Value>)>,
    ) -> Result<()> {
        let prepared = statements.map(|(sql, values)| Ok((self.prepare(sql, &values)?, values)));
        let prepared: Vec<_> = prepared.collect::<Result<_>>()?;
        // A statement is sent when its future is first polled, and they are polled in order.
        let sent = prepared.iter().map(|(statement, values)| {
            self.link.client.execute_raw(statement, values.iter().map(|value| parameter(value).1))
        });
        let mut answers: FuturesOrdered<_> = sent.collect();
        RUNTIME.block_on(async {
            while self.answer(answers.try_next()).await?.is_some() {}
            Ok(())
        })
    }

    pub(super) fn each(
        &mut self,
        sql: &str,
        values: &[Value],
        take: &mut dyn FnMut(Row<'_>) -> Result<()>,
    ) -> Result<()> {
        let statement = self.prepare(sql, values)?;
        let parameters = values.iter().map(|value| parameter(value).1);
        RUNTIME.block_on(async {
            let mut rows =
                pin!(self.answer(self.link.client.query_raw(&statement, parameters)).await?);
            while let Some(row) = self.answer(rows.try_next()).await? {
                let row: Result<Vec<_>> = (0..row.len()).map(|index| column(&row, index)).collect();
                take(Row(&row?))?;
            }
            Ok(())
        })
    }

    fn prepare(&mut self, sql: &str, values: &[Value]) -> Result<Statement> {
        if let Some(statement) = self.statements.get(sql) {
            return Ok(statement.clone());
        }
        let types: Vec<Type> = values.iter().map(|value| parameter(value).0).collect();
        let text = sql.replace('?', "$");
        let statement =
            RUNTIME.block_on(self.answer(self.link.client.prepare_typed(&text, &types)))?;
        self.statements.insert(sql.to_owned(), statement.clone());
        Ok(statement)
    }
}

/// A null is sent as an integer, because only integer columns may be null.
fn parameter(value: &Value) -> (Type, &(dyn ToSql + Sync)) {
    match value {
        Value::Null => (Type::INT8, &None::<i64>),
        Value::Integer(number) => (Type::INT8, number),
        Value::Real(number) => (Type::FLOAT8, number),
        Value::Text(text) => (Type::TEXT, text),
        Value::Blob(bytes) => (Type::BYTEA, bytes),
    }
}

fn column(row: &tokio_postgres::Row, index: usize) -> Result<ValueRef<'_>> {
    Ok(match *row.columns()[index].type_() {
        Type::INT8 => row.try_get::<_, Option<_>>(index)?.map_or(ValueRef::Null, ValueRef::Integer),
        Type::FLOAT8 => ValueRef::Real(row.try_get(index)?),
        Type::TEXT => ValueRef::Text(row.try_get::<_, &str>(index)?.as_bytes()),
        Type::BYTEA => ValueRef::Blob(row.try_get(index)?),
        ref other => bail!("a column has the type {other}, which Crane does not use"),
    })
}
