//! A blocking connection to PostgreSQL, which takes and returns SQLite's five value types.

use std::collections::HashMap;
use std::pin::pin;
use std::sync::LazyLock;
use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use crane_model::config::Database;
use futures_util::TryStreamExt;
use futures_util::future::try_join_all;
use rusqlite::types::{Value, ValueRef};
use tokio::runtime::{Builder, Runtime};
use tokio_postgres::config::SslMode;
use tokio_postgres::types::{ToSql, Type};
use tokio_postgres::{Client, Config, NoTls, Statement};
use tokio_postgres_rustls::MakeRustlsConnect;

use super::values::Row;

/// How long a server may leave a packet unanswered.
const NETWORK_TIMEOUT: Duration = Duration::from_secs(5);

/// Every statement is meant to read an index in order, but may be planned while the tables are still
/// empty. The idle timeout frees the locks of a controller that is suspended in a transaction.
const SETTINGS: &str = "
    SET enable_seqscan = off; SET enable_bitmapscan = off; SET jit = off;
    SET client_min_messages = error;
    SET statement_timeout = 0; SET idle_in_transaction_session_timeout = '10s';
    SELECT set_config('synchronous_commit', 'on', false)
        WHERE current_setting('synchronous_commit') = 'off'";

/// Whichever thread is waiting for an answer drives all the connections.
static RUNTIME: LazyLock<Runtime> = LazyLock::new(|| {
    Builder::new_current_thread()
        .enable_all()
        .build()
        .expect("a runtime needs only file descriptors")
});

pub struct Session {
    client: Client,
    statements: HashMap<String, Statement>,
    pub(super) deadline: Duration,
}

impl Session {
    pub(super) fn open(database: &Database) -> Result<Self> {
        // With rustls, `require` checks everything that libpq's `verify-full` does.
        let url = database.url().replace("sslmode=verify-full", "sslmode=require");
        ensure!(
            !url.contains("sslrootcert="),
            "name the CA's file in SSL_CERT_FILE, not sslrootcert"
        );
        let mut config: Config = url.parse()?;
        config
            .application_name("cranectld")
            .connect_timeout(NETWORK_TIMEOUT)
            .tcp_user_timeout(NETWORK_TIMEOUT);
        config.keepalives_idle(NETWORK_TIMEOUT).keepalives_interval(NETWORK_TIMEOUT);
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
        let mut session = Self { client, statements: HashMap::new(), deadline: NETWORK_TIMEOUT };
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
        // A statement is sent when its future is first polled, and they are polled in order.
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
