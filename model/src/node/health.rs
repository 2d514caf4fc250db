//! Why a node is out of service, and how an admin changes that.

use jiff::Timestamp;

use crate::node::{HookRequest, NodeName};

/// What the store holds of a node.
#[derive(Clone, Debug, PartialEq)]
pub struct NodeRecord {
    pub name: NodeName,
    /// Its boot id when it last connected.
    pub last_boot: Option<String>,
    pub outage: Option<DownReason>,
    /// Of runs that ended without it.
    pub owed_epilogs: Vec<HookRequest>,
}

#[derive(Clone, Debug, PartialEq)]
pub struct DownReason {
    pub kind: DownKind,
    pub reason: String,
    /// The admin's uid, or `None` if the controller decided.
    pub by: Option<u32>,
    pub since: Timestamp,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum DownKind {
    /// Its jobs run on, and it takes no more until an admin resumes it.
    Drained,
    /// Drained until its health check passes.
    Unhealthy,
    /// Its jobs are ended, and it takes no more until an admin resumes it.
    Down,
    /// Down until it returns.
    Silent,
}

impl DownKind {
    pub fn is_down(self) -> bool {
        matches!(self, Self::Down | Self::Silent)
    }
}
