//! The cluster as it would be with no jobs.

use std::collections::BTreeSet;
use std::sync::Arc;

use crane_model::config::Config;
use jiff::Timestamp;

use super::nodes::NodeCatalog;
use super::partitions::PartitionTable;
use super::reservations::Reservations;

/// Enough to say whether a job could ever run, and where.
///
/// The parts are shared with the tables, so this is cheap to make and may leave the event loop. A
/// table that changes while one of these exists first copies its part.
#[derive(Clone)]
pub(crate) struct Capacity {
    pub config: Arc<Config>,
    pub nodes: Arc<NodeCatalog>,
    pub partitions: Arc<PartitionTable>,
    pub reservations: Arc<Reservations>,
    /// The uids whose jobs may not start, because they cannot be looked up.
    pub blocked_users: Arc<BTreeSet<u32>>,
}

impl Capacity {
    /// The time by which SIGKILL has ended a job that reaches its limit at `end`.
    pub(crate) fn killed_by(&self, end: Timestamp) -> Timestamp {
        self.config.patience.killed_by(end)
    }
}
