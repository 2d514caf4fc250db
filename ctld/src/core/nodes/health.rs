//! Takes nodes out of service and returns them, at an admin's request or after a fault.
//!
//! Jobs wait a limited time for a node that is silent or down. At its deadline the node is marked
//! lost: its jobs end without it, and it takes no new ones until it has cleaned up after them.

use std::time::Duration;

use crane_model::api::{ApiError, ErrorCode, NodeChange, NodeUpdate};
use crane_model::config::Config;
use crane_model::job::earliest;
use crane_model::node::{DownKind, DownReason, one_line};
use crane_model::step::StepKey;

use super::catalog::NodeId;
use super::status::NodeStatus;
use super::table::NodeTable;
use crate::core::effects::PendingEffects;
use crate::core::time::Now;

/// How long after SIGKILL a node that was set down has to report that its jobs are gone.
const DOWN_REPORT_GRACE: Duration = Duration::from_secs(5);

pub(crate) struct Health<'a> {
    pub config: &'a Config,
    pub nodes: &'a mut NodeTable,
    pub effects: &'a mut PendingEffects,
    pub now: Now,
}

/// What an admin's request did.
#[derive(Default)]
pub(crate) struct Updated {
    /// The nodes that were set down, each with the message for its jobs.
    pub set_down: Vec<(NodeId, String)>,
    pub notices: Vec<String>,
}

impl Health<'_> {
    /// Changes all of the nodes, or none.
    pub(crate) fn update(&mut self, by: u32, update: NodeUpdate) -> Result<Updated, ApiError> {
        let NodeUpdate { nodes, change, reason } = update;
        let reason = one_line(reason.trim());
        if reason.is_empty() && !matches!(change, NodeChange::Resume | NodeChange::Undrain) {
            let why = "a node that is out of service needs a reason (add Reason=\"…\")";
            return Err(ApiError::new(ErrorCode::InvalidRequest, why));
        }
        let (mut updated, mut unchanged) = (Updated::default(), Vec::new());
        for id in self.nodes.catalog().resolve(&nodes)? {
            let kind = match (change, self.nodes.status(id).down_kind()) {
                (NodeChange::Down, _) => Some(DownKind::Down),
                (NodeChange::Drain, _) => Some(DownKind::Drained),
                (NodeChange::Reword, Some(kind)) => Some(kind),
                (NodeChange::Resume, Some(_)) => None,
                (NodeChange::Undrain, Some(kind)) if !kind.is_down() => None,
                _ => {
                    unchanged.push(id);
                    continue;
                }
            };
            let (by, since) = (Some(by), self.now.wall);
            let down = kind.map(|kind| DownReason { kind, reason: reason.clone(), by, since });
            self.set_down_reason(id, down);
            if change == NodeChange::Down {
                let why = format!("{} was set down: {reason}", self.nodes.name(id));
                updated.set_down.push((id, why));
                self.start_down_deadline(id);
            } else if kind.is_none() {
                self.nodes.update(id, NodeStatus::cancel_timeout);
                self.start_timeout(id);
            }
        }
        if !unchanged.is_empty() {
            let state = if change == NodeChange::Undrain { "drained" } else { "drained or down" };
            let unchanged = self.nodes.catalog().names(unchanged);
            updated.notices.push(format!("nothing was changed on {unchanged}: not {state}"));
        }
        Ok(updated)
    }

    pub(crate) fn disconnected(&mut self, id: NodeId) {
        self.nodes.update(id, |status| status.boot = None);
        self.start_timeout(id);
    }

    /// `failure` says how the health check failed, if it did.
    pub(crate) fn checked(&mut self, id: NodeId, failure: Option<String>) {
        if let Some(how) = failure {
            let reason = format!("health check {}", one_line(how));
            self.take_out_of_service(id, DownKind::Unhealthy, reason);
        } else if self.nodes.status(id).down_kind() == Some(DownKind::Unhealthy) {
            self.set_down_reason(id, None);
        }
    }

    /// Starts `NodeTimeout` for a disconnected node, unless it is already running.
    pub(crate) fn start_timeout(&mut self, id: NodeId) {
        if matches!(self.nodes.status(id), NodeStatus { boot: None, missing_since: None, .. }) {
            self.nodes.update(id, |status| status.missing_since = Some(self.now.monotonic));
            self.apply_timeout(id);
        }
    }

    /// Sets the deadline to the configured `NodeTimeout` after the node went missing.
    pub(crate) fn apply_timeout(&mut self, id: NodeId) {
        let Some(since) = self.nodes.status(id).missing_since else { return };
        let timeout = self.config.node_settings.timeout.map(|timeout| since + timeout);
        self.nodes.update(id, |status| {
            let when_down = status.lost_at.filter(|_| status.down_kind() == Some(DownKind::Down));
            status.lost_at = earliest(when_down, timeout);
        });
    }

    /// A node that an admin sets down is often hung, so its jobs wait only as long as a healthy
    /// node would need to kill them. They do wait that long, so that a requeued job does not
    /// overlap its previous run.
    pub(crate) fn start_down_deadline(&mut self, id: NodeId) {
        let wait = match self.nodes.status(id).is_connected() {
            true => self.config.patience.kill_wait + DOWN_REPORT_GRACE,
            false => Duration::ZERO,
        };
        self.mark_lost_within(id, wait);
    }

    pub(crate) fn mark_lost_within(&mut self, id: NodeId, wait: Duration) {
        let at = Some(self.now.monotonic + wait);
        self.nodes.update(id, |status| status.lost_at = earliest(status.lost_at, at));
    }

    /// The node has reported that no process of the step is left.
    pub(crate) fn step_finished(&mut self, id: NodeId, step: StepKey) {
        if self.nodes.status(id).orphaned_steps.contains(&step) {
            self.nodes.update(id, |status| status.orphaned_steps.retain(|other| *other != step));
            self.continue_cleanup(id);
        }
    }

    /// A node that was marked lost first kills its orphaned steps, then runs the epilogs that it
    /// missed, and then returns to service. This takes the next of those stages that is due.
    pub(crate) fn continue_cleanup(&mut self, id: NodeId) {
        let status = self.nodes.status(id);
        if !status.is_connected() || !status.orphaned_steps.is_empty() {
            return;
        }
        for epilog in &status.record.owed_epilogs {
            self.effects.run_hook(&status.record.name, epilog.clone());
        }
        if status.down_kind() == Some(DownKind::Silent) && !status.is_cleaning_up() {
            self.set_down_reason(id, None);
        }
    }

    /// The controller's own decision. It never replaces a state that an admin has to lift.
    pub(crate) fn take_out_of_service(&mut self, id: NodeId, kind: DownKind, reason: String) {
        let since = match &self.nodes.status(id).record.outage {
            None => self.now.wall,
            Some(old) if matches!(old.kind, DownKind::Drained | DownKind::Down) => return,
            Some(old) if old.kind != kind => self.now.wall,
            Some(old) if old.reason == reason || old.by.is_some() => return,
            Some(old) => old.since,
        };
        self.set_down_reason(id, Some(DownReason { kind, reason, by: None, since }));
    }

    fn set_down_reason(&mut self, id: NodeId, down: Option<DownReason>) {
        let name = self.nodes.name(id);
        self.effects.warn(match &down {
            Some(DownReason { kind, reason, .. }) if kind.is_down() => {
                format!("{name} is down: {reason}")
            }
            Some(DownReason { reason, .. }) => format!("{name} is drained: {reason}"),
            None => format!("{name} is back in service"),
        });
        self.nodes.update(id, |status| status.record.outage = down);
    }
}
