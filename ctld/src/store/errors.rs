//! The failures after which a controller can no longer be sure that it leads.

use tokio_postgres::error::SqlState;

use super::postgres;

#[derive(Debug, thiserror::Error)]
#[error("another controller has taken over the store")]
pub struct Fenced;

/// As after a failover to a PostgreSQL replica that had fallen behind.
#[derive(Debug, thiserror::Error)]
#[error("the database has lost transactions that it had acknowledged")]
pub(super) struct LostCommits;

/// Whether the database refused a new connection because it has too many. The open ones still work.
pub(crate) fn is_out_of_connections(error: &anyhow::Error) -> bool {
    let code = error.downcast_ref().and_then(tokio_postgres::Error::code);
    code == Some(&SqlState::TOO_MANY_CONNECTIONS)
}

/// Whether another controller has taken over, or the connection to the database is lost.
pub fn is_cut_off(error: &anyhow::Error) -> bool {
    error.is::<Fenced>()
        || error.is::<LostCommits>()
        || error.downcast_ref().is_some_and(postgres::is_transient)
}
