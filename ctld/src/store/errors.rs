//! Tells the store's failures apart: those after which a controller can no longer be sure that it
//! leads, those that may pass, and damage.

use std::error::Error;
use std::io;
use std::time::Duration;

use rusqlite::ErrorCode;
use tokio_postgres::error::SqlState;

#[derive(Debug, thiserror::Error)]
#[error("another controller has taken over the store")]
pub struct Fenced;

/// As after a failover to a PostgreSQL replica that had fallen behind.
#[derive(Debug, thiserror::Error)]
#[error("the database has lost transactions that it had acknowledged")]
pub(super) struct LostCommits;

/// The connection has been closed, and a statement that was sent may or may not have run.
#[derive(Debug, thiserror::Error)]
#[error("the server has not answered for {} s", .0.as_secs())]
pub(super) struct NoAnswer(pub Duration);

/// A server that cannot be used now, but may be after a failover or a change of its address.
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
pub(super) struct Unsuitable(pub String);

/// Whether the database refused a new connection because it has too many. The open ones still work.
pub(crate) fn is_out_of_connections(error: &anyhow::Error) -> bool {
    sql_state(error) == Some(&SqlState::TOO_MANY_CONNECTIONS)
}

/// Whether a statement gave up waiting for another session's lock. The connection still works.
pub(super) fn is_lock_timeout(error: &anyhow::Error) -> bool {
    sql_state(error) == Some(&SqlState::LOCK_NOT_AVAILABLE)
}

/// Whether another controller has taken over, or the connection to the database is lost.
pub fn is_cut_off(error: &anyhow::Error) -> bool {
    error.is::<Fenced>()
        || error.is::<LostCommits>()
        || error.is::<NoAnswer>()
        || error.is::<Unsuitable>()
        || error.downcast_ref().is_some_and(is_transient)
}

/// Whether a controller that cannot go on should stand by and try again, instead of exiting.
pub(crate) fn is_temporary(error: &anyhow::Error) -> bool {
    is_cut_off(error) || is_lock_timeout(error)
}

/// Whether the database has found its own files damaged.
pub(crate) fn is_corruption(error: &anyhow::Error) -> bool {
    let code = error.downcast_ref().and_then(rusqlite::Error::sqlite_error_code);
    matches!(code, Some(ErrorCode::DatabaseCorrupt | ErrorCode::NotADatabase))
        || sql_state(error).is_some_and(|state| {
            [SqlState::DATA_CORRUPTED, SqlState::INDEX_CORRUPTED].contains(state)
        })
}

fn sql_state(error: &anyhow::Error) -> Option<&SqlState> {
    error.downcast_ref().and_then(tokio_postgres::Error::code)
}

/// Whether the cause is the network, or a server that is restarting, overloaded or now a replica.
fn is_transient(error: &tokio_postgres::Error) -> bool {
    let Some(code) = error.code() else {
        // TLS reports a certificate that it does not trust as invalid data.
        let is_network = |cause: &io::Error| cause.kind() != io::ErrorKind::InvalidData;
        let cause = error.source().and_then(|cause| cause.downcast_ref());
        return error.is_closed() || cause.is_some_and(is_network);
    };
    // The classes for connection errors, invalid transaction states and operator intervention.
    ["08", "25", "57"].iter().any(|class| code.code().starts_with(class))
        || *code == SqlState::TOO_MANY_CONNECTIONS
}
