//! Which controller writes to the store.
//!
//! On PostgreSQL it is the one that holds the lease, which runs out on the database's clock. The
//! lease only keeps controllers from taking turns. What keeps a deposed one harmless is its epoch.

use std::sync::mpsc::{self, RecvTimeoutError};
use std::time::Duration;

use anyhow::{Context, Result, anyhow, ensure};
use crane_model::{Config, Fingerprint, Printable};
use tokio::sync::watch;
use tokio::time::{Instant, timeout, timeout_at};
use tracing::{info, warn};

use super::sql::{Connection, Location, values};
use super::transfer::check_none_left_behind;
use super::{Fenced, Tenure, Writer, is_cut_off, schema};

const TERM: Duration = Duration::from_secs(6);
const RENEWAL: Duration = Duration::from_secs(1);
/// How often a standby looks.
const POLL: Duration = Duration::from_millis(200);

/// A backup's identity is 0.
const NEXT_TENURE: &str =
    "UPDATE cluster SET epoch = epoch + 1, identity = coalesce(nullif(identity, 0), ?1)";

/// A leader that was stopped in a transaction still has its lock on the epoch.
const EVICT: &str = "
    SELECT count(pg_terminate_backend(pid)) FROM pg_locks, pg_database, cluster
    WHERE lease_until < clock_timestamp() AND pid <> pg_backend_pid()
        AND database = pg_database.oid AND datname = current_database()
        AND relation = 'cluster'::regclass AND mode IN ('RowShareLock', 'RowExclusiveLock')";

/// Begins a new epoch, unless another controller holds the lease.
pub(super) fn claim(connection: &mut Connection) -> Result<Option<Tenure>> {
    let mut sql = NEXT_TENURE.to_owned();
    if let Connection::Postgres(_) = connection {
        connection.first::<u64>(EVICT, values![])?;
        sql += &format!(", {} WHERE lease_until < clock_timestamp()", lease_for(TERM));
    }
    let identity = u64::from_ne_bytes(crane_process::random()) | 1;
    let won = connection.rows(&(sql + " RETURNING identity, epoch"), values![identity], |row| {
        Ok(Tenure { identity: row.get::<i64>(0)?.cast_unsigned(), epoch: row.get(1)? })
    });
    Ok(won?.pop())
}

fn lease_for(term: Duration) -> String {
    format!("lease_until = clock_timestamp() + interval '{} ms'", term.as_millis())
}

/// Blocks until this controller holds the lease, through any outage of the database.
pub(crate) fn win(config: &Config, authority: Option<Fingerprint>) -> Result<(Writer, Lease)> {
    let mut last_trouble = String::new();
    loop {
        match stand_by(config, authority) {
            Err(error) if is_cut_off(&error) => {
                let trouble = format!("waiting for {}: {error:#}", Location::of(config));
                (trouble != last_trouble).then(|| warn!("{trouble}"));
                last_trouble = trouble;
                std::thread::sleep(POLL);
            }
            result => return result,
        }
    }
}

fn stand_by(config: &Config, authority: Option<Fingerprint>) -> Result<(Writer, Lease)> {
    let location = Location::of(config);
    let mut connection = schema::open(&location)?;
    check_kinship(&mut connection, config, authority)?;
    let mut keeper = location.connect()?;
    // A renewal that is lost with the server only makes the lease end sooner.
    keeper.script("SET synchronous_commit = off")?;
    let mut has_said = false;
    loop {
        // A newer leader may have migrated it meanwhile.
        schema::pending(&mut connection)?;
        // One that has died of idleness would lose the lease as soon as it is won.
        keeper.script("SELECT")?;
        let asked = Instant::now();
        if let Some(tenure) = claim(&mut connection)? {
            let lease = Lease::keep(keeper, tenure.epoch, asked)?;
            return Ok((Writer::new(connection, &location, tenure)?, lease));
        }
        (!std::mem::replace(&mut has_said, true)).then(|| info!("standing by"));
        std::thread::sleep(POLL);
    }
}

/// Refuses the mistakes that would have the nodes end their jobs, or trust no controller.
fn check_kinship(
    connection: &mut Connection,
    Config { paths, .. }: &Config,
    authority: Option<Fingerprint>,
) -> Result<()> {
    let is_new = connection.first::<u64>("SELECT epoch FROM cluster", values![])? == Some(0);
    if is_new {
        check_none_left_behind(paths)?;
        // Only a personal cluster that has never had a store begins one by itself.
        ensure!(
            authority.is_none() && !paths.former_store().exists(),
            "it is empty (check its name, or run `crane store import`; `crane store create` begins a \
             cluster with no jobs)"
        );
    }
    let Some(Fingerprint(own)) = authority else { return Ok(()) };
    connection
        .execute("UPDATE cluster SET authority = ?1 WHERE authority IS NULL", values![&own[..]])?;
    ensure!(
        connection.first("SELECT authority FROM cluster", values![])? == Some(own),
        "it is another CA's (copy {} from the first controller)",
        Printable(paths.authority())
    );
    Ok(())
}

/// A thread renews it, so that a busy controller keeps it. Dropping it gives it up.
pub(crate) struct Lease {
    /// Until when it is surely held, by this host's clock.
    term: watch::Receiver<Instant>,
    wanted: mpsc::Sender<()>,
}

impl Lease {
    fn keep(mut connection: Connection, epoch: u64, since: Instant) -> Result<Self> {
        let ((renewed, term), (wanted, given_up)) = (watch::channel(since + TERM), mpsc::channel());
        let mut renew = move |term| {
            let sql =
                format!("UPDATE cluster SET {} WHERE epoch = ?1 RETURNING epoch", lease_for(term));
            connection.first::<u64>(&sql, values![epoch])?.context(Fenced).map(drop)
        };
        std::thread::Builder::new().name("lease".to_owned()).spawn(move || {
            while given_up.recv_timeout(RENEWAL) == Err(RecvTimeoutError::Timeout) {
                let asked = Instant::now();
                match renew(TERM) {
                    Ok(()) => drop(renewed.send(asked + TERM)),
                    Err(error) => return warn!("cannot renew the lease: {error:#}"),
                }
            }
            renew(Duration::ZERO).ok();
        })?;
        Ok(Self { term, wanted })
    }

    /// Returns when another controller may have taken over.
    pub(crate) async fn lost(&mut self) -> anyhow::Error {
        loop {
            let until = *self.term.borrow_and_update();
            if !matches!(timeout_at(until, self.term.changed()).await, Ok(Ok(()))) {
                return anyhow!(Fenced).context("the lease has ended");
            }
        }
    }

    /// Lets a standby take over at once, if the database hears of it soon.
    pub(crate) async fn give_up(self) {
        let Self { mut term, wanted } = self;
        drop(wanted);
        timeout(RENEWAL, term.wait_for(|_| false)).await.ok();
    }
}
