//! A blocking connection to PostgreSQL, which takes and gives SQLite's five kinds of value.

use std::collections::HashMap;
use std::error::Error;
use std::io;
use std::pin::pin;
use std::sync::LazyLock;
use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use crane_model::Database;
use futures_util::TryStreamExt;
use futures_util::future::try_join_all;
use rusqlite::types::{Value, ValueRef};
use tokio::runtime::{Builder, Runtime};
use tokio_postgres::config::SslMode;
use tokio_postgres::error::SqlState;
use tokio_postgres::types::{ToSql, Type};
use tokio_postgres::{Client, Config, NoTls, Statement};
use tokio_postgres_rustls::MakeRustlsConnect;

use super::sql::Row;

/// How long a server may leave a packet unanswered.
const PATIENCE: Duration = Duration::from_secs(5);

/// Statements are planned once, perhaps while the tables are empty, and all are meant for an index.
/// A controller that is stopped in a transaction must not keep its locks.
const SETTINGS: &str = "
    SET enable_seqscan = off; SET jit = off; SET client_min_messages = error;
    SET statement_timeout = 0; SET idle_in_transaction_session_timeout = '10s';
    SELECT set_config('synchronous_commit', 'on', false)
        WHERE current_setting('synchronous_commit') = 'off'";

/// Whichever thread is waiting for an answer drives all the connections.
static RUNTIME: LazyLock<Runtime> = LazyLock::new(|| {
    Builder::new_current_thread().enable_all().build().expect("a runtime needs only descriptors")
});

pub(crate) struct Session {
    client: Client,
    statements: HashMap<String, Statement>,
}

/// Whether it comes of the network, or of a server that is restarting, crowded or now a replica.
pub(super) fn is_passing(error: &tokio_postgres::Error) -> bool {
    let Some(code) = error.code() else {
        // TLS reports a certificate that it does not trust as invalid data.
        let of_network = |cause: &io::Error| cause.kind() != io::ErrorKind::InvalidData;
        let cause = error.source().and_then(|cause| cause.downcast_ref());
        return error.is_closed() || cause.is_some_and(of_network);
    };
    ["08", "25", "57"].iter().any(|class| code.code().starts_with(class))
        || [SqlState::TOO_MANY_CONNECTIONS, SqlState::LOCK_NOT_AVAILABLE].contains(code)
}

impl Session {
    pub(super) fn open(database: &Database) -> Result<Self> {
        // Here `require` checks all that libpq's `verify-full` does.
        let url = database.url().replace("sslmode=verify-full", "sslmode=require");
        ensure!(
            !url.contains("sslrootcert="),
            "name the CA's file in SSL_CERT_FILE, not sslrootcert"
        );
        let mut config: Config = url.parse()?;
        config.application_name("cranectld").connect_timeout(PATIENCE).tcp_user_timeout(PATIENCE);
        config.keepalives_idle(PATIENCE).keepalives_interval(PATIENCE);
        if let (None, Ok(password)) = (config.get_password(), std::env::var("PGPASSWORD")) {
            config.password(password);
        }
        let client = RUNTIME.block_on(async {
            if config.get_ssl_mode() != SslMode::Require {
                let (client, connection) = config.connect(NoTls).await?;
                tokio::spawn(connection);
                return anyhow::Ok(client);
            }
            let tls = MakeRustlsConnect::with_native_certs().ok();
            let (tls, _) = tls.context("sslmode=require, but this host trusts no CA")?;
            let (client, connection) = config.connect(tls).await?;
            tokio::spawn(connection);
            Ok(client)
        })?;
        let mut session = Self { client, statements: HashMap::new() };
        session.script(SETTINGS).map(|()| session)
    }

    pub(super) fn script(&mut self, sql: &str) -> Result<()> {
        Ok(RUNTIME.block_on(self.client.batch_execute(sql))?)
    }

    pub(super) fn execute_all<'a>(
        &mut self,
        statements: impl Iterator<Item = (&'a str, Vec<Value>)>,
    ) -> Result<()> {
        let prepared = statements.map(|(sql, values)| Ok((self.prepare(sql, &values)?, values)));
        let prepared: Vec<_> = prepared.collect::<Result<_>>()?;
        // Each is sent when it is first polled, which is in order.
        let sent = prepared.iter().map(|(statement, values)| {
            self.client.execute_raw(statement, values.iter().map(|value| parameter(value).1))
        });
        Ok(RUNTIME.block_on(try_join_all(sent)).map(drop)?)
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
            let mut rows = pin!(self.client.query_raw(&statement, parameters).await?);
            while let Some(row) = rows.try_next().await? {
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
        let statement =
            RUNTIME.block_on(self.client.prepare_typed(&sql.replace('?', "$"), &types))?;
        self.statements.insert(sql.to_owned(), statement.clone());
        Ok(statement)
    }
}

/// Only integers are ever null.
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
        ref other => bail!("a column has the type {other}, which is none of Crane's"),
    })
}
