//! Each controller that takes over the store raises its epoch, which fences off the earlier ones.

use std::time::Duration;

use anyhow::{Result, ensure};
use crane_model::wire::StoreEpoch;

use super::errors::Fenced;
use super::sql::Connection;
use super::values::values;

/// How long a lease lasts on PostgreSQL unless it is renewed.
pub(super) const LEASE_DURATION: Duration = Duration::from_secs(6);

/// A store's identity is random, and fixed for its life. A backup has 0 until it is first used.
const NEXT_EPOCH: &str =
    "UPDATE cluster SET epoch = epoch + 1, identity = coalesce(nullif(identity, 0), ?1)";

/// A leader that was suspended in a transaction still holds its lock on the epoch.
const EVICT_EXPIRED_LEADER: &str = "
    SELECT count(pg_terminate_backend(pid)) FROM pg_locks, pg_database, cluster
    WHERE lease_until < clock_timestamp() AND pid <> pg_backend_pid()
        AND database = pg_database.oid AND datname = current_database()
        AND relation = 'cluster'::regclass AND mode IN ('RowShareLock', 'RowExclusiveLock')";

/// Begins a new epoch, unless another controller holds the lease.
pub(super) fn claim(connection: &mut Connection) -> Result<Option<StoreEpoch>> {
    let mut sql = NEXT_EPOCH.to_owned();
    if let Connection::Postgres(_) = connection {
        connection.first::<u64>(EVICT_EXPIRED_LEADER, values![])?;
        let lease = set_lease(LEASE_DURATION);
        sql += &format!(", {lease} WHERE lease_until < clock_timestamp()");
    }
    sql += " RETURNING identity, epoch";
    let identity = u64::from_ne_bytes(crane_process::random()) | 1;
    let claimed = connection.rows(&sql, values![identity], |row| {
        Ok(StoreEpoch { store: row.get::<i64>(0)?.cast_unsigned(), epoch: row.get(1)? })
    });
    Ok(claimed?.pop())
}

/// Fails with [`Fenced`] unless `own` is the newest. Otherwise no controller can take over
/// until the current transaction ends, although the lease can still be renewed.
pub(super) fn lock(transaction: &mut Connection, own: StoreEpoch) -> Result<()> {
    let sql = transaction.pick(
        "SELECT epoch FROM cluster WHERE epoch = ?1",
        "SELECT epoch FROM cluster WHERE epoch = ?1 FOR KEY SHARE",
    );
    ensure!(transaction.first::<u64>(sql, values![own.epoch])?.is_some(), Fenced);
    Ok(())
}

/// The SQL assignment that makes the lease end this long from now.
pub(super) fn set_lease(duration: Duration) -> String {
    format!("lease_until = clock_timestamp() + interval '{} ms'", duration.as_millis())
}
