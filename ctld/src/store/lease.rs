//! Leader election on PostgreSQL.
//!
//! The leader holds a lease, which expires by the database's clock. The lease only stops controllers
//! from repeatedly taking over from each other. Safety comes from the epoch, which every commit checks.

use std::sync::mpsc::{self, RecvTimeoutError};
use std::time::Duration;

use anyhow::{Context, Result, anyhow, ensure};
use crane_model::config::Config;
use crane_model::node::Fingerprint;
use crane_model::text::Printable;
use tokio::sync::watch;
use tokio::time::{Instant, timeout, timeout_at};
use tracing::{info, warn};

use super::epoch::{self, LEASE_DURATION, set_lease};
use super::errors::{Fenced, is_temporary};
use super::sql::{Connection, Location};
use super::transfer::check_no_sqlite_store;
use super::values::values;
use super::writer::Writer;
use super::{first_start, migration, rights};

const RENEWAL_INTERVAL: Duration = Duration::from_secs(1);
/// How often a standby tries to take the lease.
const POLL_INTERVAL: Duration = Duration::from_millis(200);

/// Blocks until this controller holds the lease, through any outage of the database.
pub(crate) fn win(config: &Config, authority: Option<Fingerprint>) -> Result<(Writer, Lease)> {
    let mut last_warning = String::new();
    loop {
        match stand_by(config, authority) {
            Err(error) if is_temporary(&error) => {
                let warning = format!("waiting for {}: {error:#}", Location::of(config));
                (warning != last_warning).then(|| warn!("{warning}"));
                last_warning = warning;
                std::thread::sleep(POLL_INTERVAL);
            }
            result => return result,
        }
    }
}

fn stand_by(config: &Config, authority: Option<Fingerprint>) -> Result<(Writer, Lease)> {
    let location = Location::of(config);
    let mut connection = migration::open(&location)?;
    check_same_cluster(&mut connection, config, authority)?;
    rights::check(&mut connection)?;
    let mut renewer = location.connect()?;
    // If the server crashes and loses a renewal, the lease only expires sooner.
    renewer.script("SET synchronous_commit = off")?;
    let mut has_logged = false;
    loop {
        // A leader of a newer version may have migrated the store meanwhile. The short deadlines
        // make a standby leave a silent server about as soon as the leader does.
        connection.with_deadline(LEASE_DURATION, migration::format)?;
        // If the server has closed this idle connection, the lease could not be renewed once won.
        renewer.with_deadline(LEASE_DURATION, |renewer| renewer.script("SELECT"))?;
        let asked = Instant::now();
        if let Some(claimed) = connection.with_deadline(LEASE_DURATION, epoch::claim)? {
            let lease = Lease::keep(renewer, claimed.epoch, asked)?;
            return Ok((Writer::new(connection, &location, claimed)?, lease));
        }
        (!std::mem::replace(&mut has_logged, true)).then(|| info!("standing by"));
        std::thread::sleep(POLL_INTERVAL);
    }
}

/// Refuses an empty database, which would make the nodes kill their jobs, and a database that
/// belongs to another CA, since the nodes would not trust this controller.
fn check_same_cluster(
    connection: &mut Connection,
    Config { paths, .. }: &Config,
    authority: Option<Fingerprint>,
) -> Result<()> {
    let is_new = connection.first::<u64>("SELECT epoch FROM cluster", values![])? == Some(0);
    if is_new {
        check_no_sqlite_store(paths)?;
        first_start::check_never_had_one(paths, "empty", "correct the name under Database")?;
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

/// A separate thread renews the lease, so that a busy controller keeps it. Dropping it releases it.
pub(crate) struct Lease {
    /// The earliest time at which the lease can expire, by this host's clock.
    expiry: watch::Receiver<Instant>,
    /// Dropping this stops the renewing thread.
    held: mpsc::Sender<()>,
}

impl Lease {
    fn keep(mut connection: Connection, epoch: u64, since: Instant) -> Result<Self> {
        let ((renewed, expiry), (held, released)) =
            (watch::channel(since + LEASE_DURATION), mpsc::channel());
        let mut renew = move |duration| {
            let sql = format!(
                "UPDATE cluster SET {} WHERE epoch = ?1 RETURNING epoch",
                set_lease(duration)
            );
            connection.first::<u64>(&sql, values![epoch])?.context(Fenced).map(drop)
        };
        std::thread::Builder::new().name("lease".to_owned()).spawn(move || {
            while released.recv_timeout(RENEWAL_INTERVAL) == Err(RecvTimeoutError::Timeout) {
                let asked = Instant::now();
                match renew(LEASE_DURATION) {
                    Ok(()) => drop(renewed.send(asked + LEASE_DURATION)),
                    Err(error) => return warn!("cannot renew the lease: {error:#}"),
                }
            }
            renew(Duration::ZERO).ok();
        })?;
        Ok(Self { expiry, held })
    }

    /// Returns when another controller may have taken over.
    pub(crate) async fn lost(&mut self) -> anyhow::Error {
        loop {
            let until = *self.expiry.borrow_and_update();
            if !matches!(timeout_at(until, self.expiry.changed()).await, Ok(Ok(()))) {
                return anyhow!(Fenced).context("the lease has ended");
            }
        }
    }

    /// Releases the lease so that a standby can take over at once. Waits only briefly for the database.
    pub(crate) async fn give_up(self) {
        let Self { mut expiry, held } = self;
        drop(held);
        timeout(RENEWAL_INTERVAL, expiry.wait_for(|_| false)).await.ok();
    }
}
