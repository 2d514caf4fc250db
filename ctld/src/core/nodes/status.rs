//! A node's connection and health: all that does not come from the configuration or from its jobs.

use std::collections::BTreeSet;
use std::time::Duration;

use crane_model::node::{
    Capabilities, DownKind, DownReason, Enforcement, Hardware, NodeName, NodeRecord, one_line,
};
use crane_model::resources::Resources;
use crane_model::step::StepKey;

/// What the node's health checks have said since it connected.
#[derive(Clone, Debug, PartialEq)]
pub(crate) enum Check {
    /// Nothing yet, and the node takes work meanwhile.
    Unknown,
    /// Nothing yet, and the node waits for craned's own checks, which take a moment.
    AwaitingCraned,
    /// Nothing yet, and the node waits for `HealthCheckProgram`. Listings give it this reason.
    AwaitingProgram(Box<DownReason>),
    Passed,
    /// With the reason for the drain.
    Failed(String),
}

#[derive(Clone, Debug)]
pub(crate) struct NodeStatus {
    /// The part that is stored.
    pub record: NodeRecord,
    /// The node's boot id, while it is connected.
    pub boot: Option<String>,
    /// When the node last connected, by the monotonic clock.
    pub connected_at: Duration,
    pub check: Check,
    /// As craned has said on this connection.
    pub is_shutting_down: bool,
    /// What craned has last found on this connection.
    pub hardware: Option<Box<Hardware>>,
    /// Which limits the node's kernel enforces, as of its last connection.
    pub enforcement: Option<Enforcement>,
    /// As of its last connection. Until the first, nothing is known to be missing.
    pub capabilities: Capabilities,
    /// Steps that still have processes on the node, although their jobs have ended.
    pub orphaned_steps: BTreeSet<StepKey>,
    /// The steps that began after an out-of-date store was copied. They are left to finish.
    pub spared_steps: BTreeSet<StepKey>,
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
            connected_at: Duration::ZERO,
            check: Check::Unknown,
            is_shutting_down: false,
            hardware: None,
            enforcement: None,
            capabilities: Capabilities::ALL,
            orphaned_steps: BTreeSet::new(),
            spared_steps: BTreeSet::new(),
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
        self.is_back() && self.record.outage.is_none() && !self.is_cleaning_up()
    }

    /// Whether the node is connected, and is not waiting for its first health check.
    pub(crate) fn is_back(&self) -> bool {
        self.is_connected()
            && !matches!(self.check, Check::AwaitingCraned | Check::AwaitingProgram(_))
    }

    /// Whether the node is not back yet, and is neither drained nor down.
    pub(crate) fn is_expected_back(&self) -> bool {
        !self.is_back() && self.record.outage.is_none()
    }

    /// For listings. To them craned's own first checks are a part of connecting.
    pub(crate) fn is_shown_connected(&self) -> bool {
        self.is_connected() && self.check != Check::AwaitingCraned
    }

    /// For listings: why the node is drained or down.
    pub(crate) fn shown_outage(&self) -> Option<&DownReason> {
        match (&self.record.outage, &self.check) {
            (None, Check::AwaitingProgram(reason)) => Some(reason),
            (outage, _) => outage.as_ref(),
        }
    }

    pub(crate) fn lost_hardware(&self) -> Option<String> {
        self.hardware.as_ref()?.loss_since(self.record.hardware.as_ref()?).map(one_line)
    }

    /// A notice, if `declared` or the node's device files are more than it is known to have had.
    pub(crate) fn overstated_by(&self, declared: Resources) -> Option<String> {
        let lacking = one_line(self.record.hardware.as_ref()?.shortfall_from(declared)?);
        let name = &self.record.name;
        Some(format!(
            "{name} is configured with more than it has, and is used as configured: it lacks {lacking}"
        ))
    }

    /// The reason to keep the node drained until it recovers, if there is one.
    pub(super) fn fault(&self) -> Option<String> {
        if self.is_shutting_down {
            return Some("shutting down".to_owned());
        }
        if let Some(lost) = self.lost_hardware() {
            return Some(format!("lost {lost}"));
        }
        match (self.record.unkillable_steps.first(), &self.check) {
            (Some(step), _) => Some(format!("cannot kill the processes of step {step}")),
            (None, Check::Failed(reason)) => Some(reason.clone()),
            (None, _) => None,
        }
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
