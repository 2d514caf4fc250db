//! Requests to create, update or delete a reservation.

use std::time::Duration;

use jiff::Timestamp;

use crate::job::TimeLimit;
use crate::text::HostList;

/// What `ccontrol create`, `update` and `delete` ask. A key that was not given is `None`.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct ReservationRequest {
    pub verb: ReservationVerb,
    pub name: String,
    pub start: Option<Timestamp>,
    pub duration: Option<TimeLimit>,
    pub end: Option<Timestamp>,
    /// Empty if not given. The one name `ALL` is every node.
    pub nodes: HostList,
    /// Takes only so many of the nodes, or of all nodes if none are named.
    pub node_count: Option<u32>,
    /// Stands for its nodes.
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
