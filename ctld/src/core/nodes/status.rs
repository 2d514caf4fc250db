//! A node's connection and health: all that does not come from the configuration or from its jobs.

use std::collections::BTreeSet;
use std::time::Duration;

use crane_model::node::{Capabilities, DownKind, Enforcement, NodeName, NodeRecord};
use crane_model::step::StepKey;

#[derive(Clone, Debug)]
pub(crate) struct NodeStatus {
    /// The part that is stored.
    pub record: NodeRecord,
    /// The node's boot id, while it is connected.
    pub boot: Option<String>,
    /// Which limits the node's kernel enforces, as of its last connection.
    pub enforcement: Option<Enforcement>,
    /// As of its last connection. Until the first, nothing is known to be missing.
    pub capabilities: Capabilities,
    /// Steps that still have processes on the node, although their jobs have ended.
    pub orphaned_steps: BTreeSet<StepKey>,
    /// When `NodeTimeout` began to run, by the monotonic clock.
    pub missing_since: Option<Duration>,
    /// When the node will be marked lost and its jobs will end without it, by the monotonic clock.
    pub lost_at: Option<Duration>,
}

impl NodeStatus {
    pub(super) fn new(name: NodeName) -> Self {
        Self {
            record: NodeRecord::new(name),
            boot: None,
            enforcement: None,
            capabilities: Capabilities::ALL,
            orphaned_steps: BTreeSet::new(),
            missing_since: None,
            lost_at: None,
        }
    }

    /// The capabilities are kept apart, so that listings do not repeat them for every node.
    pub(crate) fn set_enforcement(&mut self, mut enforcement: Option<Enforcement>) {
        let reported = enforcement.as_mut().and_then(|it| it.capabilities.take());
        self.capabilities = reported.unwrap_or(Capabilities::IMPLIED);
        self.enforcement = enforcement;
    }

    pub(crate) fn is_connected(&self) -> bool {
        self.boot.is_some()
    }

    pub(crate) fn is_in_service(&self) -> bool {
        self.is_connected() && self.record.outage.is_none() && !self.is_cleaning_up()
    }

    /// Whether the node is disconnected, and is neither drained nor down.
    pub(crate) fn is_expected_back(&self) -> bool {
        !self.is_connected() && self.record.outage.is_none()
    }

    /// Whether the node must still kill processes or run epilogs of jobs that ended without it.
    pub(crate) fn is_cleaning_up(&self) -> bool {
        !self.orphaned_steps.is_empty() || !self.record.owed_epilogs.is_empty()
    }

    /// After a restart, the controller learns of orphaned steps only when the node connects.
    pub(crate) fn may_need_cleanup(&self) -> bool {
        self.is_cleaning_up()
            || (!self.is_connected() && self.down_kind().is_some_and(DownKind::is_down))
    }

    pub(crate) fn down_kind(&self) -> Option<DownKind> {
        self.record.outage.as_ref().map(|reason| reason.kind)
    }

    pub(crate) fn cancel_timeout(&mut self) {
        (self.missing_since, self.lost_at) = (None, None);
    }
}
