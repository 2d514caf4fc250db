//! Why a node is out of service, and how an admin changes that.

use jiff::Timestamp;

use crate::{HookOrder, HostList, NodeName};

/// What the store holds of a node.
#[derive(Clone, Debug, PartialEq)]
pub struct NodeRecord {
    pub name: NodeName,
    /// Its boot id when it last connected.
    pub last_boot: Option<String>,
    pub outage: Option<Outage>,
    /// Of runs that ended without it.
    pub owed_epilogs: Vec<HookOrder>,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Outage {
    pub kind: OutageKind,
    pub reason: String,
    /// The admin's uid, or `None` if the controller decided.
    pub by: Option<u32>,
    pub since: Timestamp,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum OutageKind {
    /// Its jobs run on, and it takes no more until an admin resumes it.
    Drained,
    /// Drained until its health check passes.
    Unhealthy,
    /// Its jobs are ended, and it takes no more until an admin resumes it.
    Down,
    /// Down until it returns.
    Silent,
}

impl OutageKind {
    pub fn is_down(self) -> bool {
        matches!(self, Self::Down | Self::Silent)
    }
}

#[derive(Clone, Debug, PartialEq)]
pub struct NodeUpdate {
    pub nodes: HostList,
    pub change: NodeChange,
    pub reason: String,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum NodeChange {
    Drain,
    Down,
    Resume,
    /// Resumes a node that is drained, and not one that is down.
    Undrain,
    /// Changes only the reason of a node that is out of service.
    Reword,
}

/// The update is on disk.
#[derive(Clone, Debug, PartialEq)]
pub struct NodesUpdated {
    pub notices: Vec<String>,
}
