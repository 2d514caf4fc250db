//! Requests to create, update or delete a reservation.

use std::time::Duration;

use jiff::Timestamp;

use crate::job::TimeLimit;
use crate::text::HostList;

/// A `ccontrol create`, `update` or `delete` of a reservation. A key that was not given is `None`.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct ReservationRequest {
    pub verb: ReservationVerb,
    pub name: String,
    pub start: Option<Timestamp>,
    pub duration: Option<TimeLimit>,
    pub end: Option<Timestamp>,
    /// Empty if not given. The single name `ALL` means every node.
    pub nodes: HostList,
    /// Reserves only this many of `nodes`, or of all nodes if none are named.
    pub node_count: Option<u32>,
    /// Uses this partition's nodes.
    pub partition: Option<String>,
    pub users: Option<ReservationMembers>,
    pub accounts: Option<ReservationMembers>,
    pub maintenance: Option<bool>,
    pub ignores_jobs: Option<bool>,
    pub max_start_delay: Option<Duration>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum ReservationVerb {
    #[default]
    Create,
    Update,
    Delete,
}

/// Account names, or uids in decimal.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct ReservationMembers {
    pub names: Vec<String>,
}
