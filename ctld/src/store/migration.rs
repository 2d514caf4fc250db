//! Opens a store, and brings an older one up to the current format.

use anyhow::{Context, Result, ensure};
use crane_model::job::Job;
use crane_protos::Message;
use tracing::{info, warn};

use super::columns::{self, WRITE_JOB};
use super::schema::{self, Migration, Operation};
use super::sql::{Connection, Location};
use super::values::{Row, Value, values};

/// How many job records a migration holds in memory at a time.
const CHUNK_SIZE: usize = 128;

/// Connects to a store, which then has at least its `cluster` table. A newer format is refused
/// before anything is written. SQLite is migrated at once, and PostgreSQL by the lease's winner.
pub fn open(location: &Location) -> Result<Connection> {
    let mut connection = location.connect()?;
    if let Location::File(_) = location {
        format(&mut connection)?;
        connection.script("PRAGMA journal_mode = WAL; PRAGMA synchronous = FULL")?;
        migrate(&mut connection, |_| Ok(()))?;
    } else {
        connection.script(schema::POSTGRES_LEASE)?;
        format(&mut connection)?;
    }
    Ok(connection)
}

fn migrations(connection: &Connection) -> &'static [Migration] {
    connection.pick(schema::SQLITE, schema::POSTGRES)
}

/// The store's format. Fails if it is newer than this version can read.
pub fn format(connection: &mut Connection) -> Result<usize> {
    let sql = connection.pick("PRAGMA user_version", "SELECT format FROM cluster");
    let format = connection.first(sql, values![])?.unwrap_or(0);
    let known = migrations(connection).len();
    ensure!(
        format <= known,
        "it has format {format}, and this version of Crane reads up to {known}"
    );
    Ok(format)
}

/// Migrates to the current format in one transaction, which begins with `fence`.
pub(super) fn migrate(
    connection: &mut Connection,
    fence: impl FnOnce(&mut Connection) -> Result<()>,
) -> Result<()> {
    let (found, current) = (format(connection)?, migrations(connection).len());
    if found == current {
        return Ok(());
    }
    if found > 0 {
        info!("migrating the store from format {found} to format {current}");
    }
    connection
        .writing(|transaction| fence(transaction).and_then(|()| migrate_to(transaction, current)))
        .with_context(|| format!("cannot migrate it from format {found}"))?;
    // SQLite's WAL has grown to the size of the tables that were rewritten. PostgreSQL has no
    // statistics on them yet. The store works without either of these.
    if found > 0 {
        connection.script(connection.pick("PRAGMA wal_checkpoint(TRUNCATE)", "ANALYZE jobs")).ok();
    }
    Ok(())
}

/// Applies the migrations up to `target` in the caller's transaction.
pub fn migrate_to(transaction: &mut Connection, target: usize) -> Result<()> {
    let found = format(transaction)?;
    let pending = migrations(transaction).iter().take(target).skip(found);
    for operation in pending.copied().flatten() {
        match operation {
            Operation::Sql(sql) => transaction.script(sql)?,
            Operation::CopyOldJobs => copy_old_jobs(transaction)?,
        }
    }
    let stamp = transaction.pick("PRAGMA user_version", "UPDATE cluster SET format");
    transaction.script(&format!("{stamp} = {}", target.max(found)))
}

fn copy_old_jobs(transaction: &mut Connection) -> Result<()> {
    let select = format!(
        "SELECT id, run, \"array\", ended_at, record FROM old_jobs \
         WHERE (id, run) > (?1, ?2) ORDER BY id, run LIMIT {CHUNK_SIZE}"
    );
    let mut after = values![-1_i64, 0_i64];
    loop {
        let rows = transaction.rows(&select, after, convert_old_job)?;
        let Some(last) = rows.last() else { return Ok(()) };
        after = last[..2].to_vec();
        // SQLite reuses the freed pages, so its file does not end up twice as large.
        if let Connection::Sqlite(_) = transaction {
            transaction
                .execute("DELETE FROM old_jobs WHERE (id, run) <= (?1, ?2)", after.clone())?;
        }
        transaction.execute_all(rows.into_iter().map(|row| (WRITE_JOB, row)))?;
    }
}

/// The record's bytes are kept as they are. One damaged record must not prevent an upgrade, so it is
/// kept too, with columns that match no filter.
fn convert_old_job(row: Row<'_>) -> Result<Vec<Value>> {
    let record: Vec<u8> = row.get(4)?;
    let error = match Job::from_bytes(&record) {
        Ok(job) => return Ok(columns::job_row(&job, record)),
        Err(error) => error,
    };
    let (id, run): (i64, i64) = (row.get(0)?, row.get(1)?);
    let (array, ended_at): (Option<i64>, Option<i64>) = (row.get(2)?, row.get(3)?);
    warn!("the stored record of job {id} is damaged: {error}");
    let (no_lifetime, no_uid, no_name) = (None::<i64>, -1_i64, columns::name(""));
    Ok(values![
        id,
        run,
        array,
        0_i64,
        ended_at,
        no_lifetime,
        no_uid,
        no_name,
        no_name,
        no_name,
        "",
        record
    ])
}
