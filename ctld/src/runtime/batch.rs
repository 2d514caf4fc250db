//! What the event loop hands to the committer, and what it hears back.

use std::time::Duration;

use crane_model::api::{ApiError, ErrorCode};
use crane_model::node::NodeName;

use super::node_event::Connection;
use crate::core::{Effects, Now};
use crate::store::Submission;

/// A batch that has been decided, with everything that must wait until it is on disk.
pub struct Batch {
    /// Higher than that of any earlier batch, including those that were undone.
    pub(super) number: u64,
    /// The batch whose state this one was decided on.
    pub(super) follows: u64,
    pub(super) effects: Effects,
    pub(super) submissions: Vec<Submission>,
    /// Connections whose inventories the core reconciled in this batch.
    pub(super) reconciled: Vec<(NodeName, Connection)>,
    pub(super) replies: Vec<HeldReply>,
    /// When `finish_batch` was called.
    pub(super) decided: Now,
    /// When `finish_batch` returned, by the monotonic clock.
    pub(super) finished: Duration,
}

/// Sends a request's answer or, if it is given one, the error that its batch failed with.
pub(super) type HeldReply = Box<dyn FnOnce(Option<&ApiError>) + Send>;

/// What became of the oldest batch in flight.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum CommitOutcome {
    Written,
    /// No batch that was decided on top of it will be written either.
    NotWritten,
}

pub(crate) fn store_failure(error: impl std::fmt::Display) -> ApiError {
    ApiError::new(ErrorCode::StoreFailure, format!("the controller's store failed: {error:#}"))
}
