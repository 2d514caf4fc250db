//! Takes nodes out of service and returns them, at an admin's request or after a fault.
//!
//! Jobs wait a limited time for a node that is silent or down. At its deadline the node is marked
//! lost: its jobs end without it, and it takes no new ones until it has cleaned up after them.
//!
//! A node that fails a health check, loses hardware or cannot kill a step is drained as `Unhealthy`.
//! It returns to service by itself when none of those faults is left.

use std::time::Duration;

use crane_model::api::{ApiError, ErrorCode, NodeChange, NodeUpdate};
use crane_model::config::Config;
use crane_model::job::earliest;
use crane_model::node::{DownKind, DownReason, Hardware, NodeRecord, one_line};
use crane_model::step::StepKey;

use super::catalog::NodeId;
use super::status::{Check, NodeStatus};
use super::table::NodeTable;
use crate::core::effects::PendingEffects;
use crate::core::jobs::EvictionOrder;
use crate::core::time::Now;

/// How long after SIGKILL a node that was set down has to report that its jobs are gone.
const DOWN_REPORT_GRACE: Duration = Duration::from_secs(5);

const AWAITING_CHECK: &str = "waiting for its first health check";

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
    pub evicted: Vec<(NodeId, EvictionOrder)>,
    pub notices: Vec<String>,
}

impl Health<'_> {
    /// Changes all of the nodes, or none. With `is_own`, the request is from root on its one node.
    pub(crate) fn update(
        &mut self,
        (by, is_own): (u32, bool),
        update: NodeUpdate,
    ) -> Result<Updated, ApiError> {
        let NodeUpdate { nodes, change, reason } = update;
        let reason = one_line(reason.trim());
        if reason.is_empty() && !matches!(change, NodeChange::Resume | NodeChange::Undrain) {
            let why = "a node that is out of service needs a reason (add Reason=\"…\")";
            return Err(ApiError::new(ErrorCode::InvalidRequest, why));
        }
        let (mut updated, mut unchanged, mut unchecked) =
            (Updated::default(), Vec::new(), Vec::new());
        for id in self.nodes.catalog().resolve(&nodes)? {
            let old_kind = self.nodes.status(id).down_kind();
            if let NodeChange::Evict(grace) = change {
                let (node, request) = (self.nodes.name(id).clone(), Some((by, reason.clone())));
                updated.evicted.push((id, EvictionOrder { node, request, grace }));
            }
            if is_own && let Some(kept) = self.check_own_change(id, change)? {
                updated.notices.push(kept);
                continue;
            }
            let kind = match (change, old_kind) {
                (NodeChange::Down, _) => Some(DownKind::Down),
                (NodeChange::Drain | NodeChange::Evict(_), _) => Some(DownKind::Drained),
                (NodeChange::Reword, Some(kind)) => Some(kind),
                (NodeChange::Resume, Some(_)) => None,
                (NodeChange::Undrain, Some(kind)) if !kind.is_down() => None,
                _ if self.nodes.status(id).shown_outage().is_some() && old_kind.is_none() => {
                    unchecked.push(id);
                    continue;
                }
                _ => {
                    unchanged.push(id);
                    continue;
                }
            };
            let (by, since) = (Some(by), self.now.wall);
            let down = kind.map(|kind| DownReason { kind, reason: reason.clone(), by, since });
            self.set_down_reason(id, down);
            self.nodes
                .update(id, |status| status.record.has_drained_itself = is_own && kind.is_some());
            if change == NodeChange::Down {
                let why = format!("{} was set down: {reason}", self.nodes.name(id));
                updated.set_down.push((id, why));
                self.start_down_deadline(id);
            } else if kind.is_none() {
                self.nodes.update(id, NodeStatus::cancel_timeout);
                self.start_timeout(id);
                updated.notices.extend(self.resume(id, old_kind));
            }
        }
        if !unchecked.is_empty() {
            let unchecked = self.nodes.catalog().names(unchecked);
            updated.notices.push(format!("nothing was changed on {unchecked}: {AWAITING_CHECK}"));
        }
        if !unchanged.is_empty() {
            let state = if change == NodeChange::Undrain { "drained" } else { "drained or down" };
            let unchanged = self.nodes.catalog().names(unchanged);
            updated.notices.push(format!("nothing was changed on {unchanged}: not {state}"));
        }
        Ok(updated)
    }

    /// A node may not lift or reword a state that it did not set. Returns a notice if that state is to
    /// stand in place of the node's own drain.
    fn check_own_change(&self, id: NodeId, change: NodeChange) -> Result<Option<String>, ApiError> {
        let NodeRecord { name, outage, has_drained_itself, .. } = &self.nodes.status(id).record;
        let Some(outage) = outage.as_ref().filter(|_| !has_drained_itself) else { return Ok(None) };
        let needs_admin = matches!(outage.kind, DownKind::Drained | DownKind::Down);
        if !matches!(change, NodeChange::Drain | NodeChange::Evict(_)) {
            let why = format!(
                "{name} did not take itself out of service, so only an admin may change that"
            );
            return Err(ApiError::new(ErrorCode::AdminRequired, why));
        }
        Ok(needs_admin
            .then(|| format!("{name} keeps its earlier state and reason: {}", outage.reason)))
    }

    /// The node takes no work until it has connected again and passed its health check.
    pub(crate) fn shutting_down(&mut self, id: NodeId) {
        self.nodes.update(id, |status| status.is_shutting_down = true);
        self.review_faults(id);
    }

    /// An admin overrules a failed health check that was the node's reason, until the next check.
    /// Any other fault drains the node again, and this returns a notice that says so.
    fn resume(&mut self, id: NodeId, old_kind: Option<DownKind>) -> Option<String> {
        let has_failed = matches!(self.nodes.status(id).check, Check::Failed(_));
        if has_failed && old_kind == Some(DownKind::Unhealthy) {
            self.nodes.update(id, |status| status.check = Check::Passed);
        }
        self.review_faults(id);
        let (name, status) = (self.nodes.name(id), self.nodes.status(id));
        let advice = status.lost_hardware().map_or("", |_| " (Hardware=detect accepts the change)");
        Some(format!("{name} stays drained: {}{advice}", status.fault()?))
    }

    /// `held` is every step that the node has a record of. Every craned checks the node's health when
    /// it connects, and one that reports hardware does that first.
    pub(crate) fn connected(&mut self, id: NodeId, held: &[StepKey]) {
        let NodeStatus { record, enforcement, .. } = self.nodes.status(id);
        let reports_hardware = enforcement.as_ref().is_some_and(|it| it.hardware.is_some());
        let check = if self.config.node_settings.health_check.is_some() {
            let (kind, reason) = (DownKind::Unhealthy, AWAITING_CHECK.to_owned());
            let since = self.now.wall;
            Check::AwaitingProgram(Box::new(DownReason { kind, reason, by: None, since }))
        } else if reports_hardware && record.hardware.is_some() {
            Check::AwaitingCraned
        } else {
            Check::Unknown
        };
        self.nodes.update(id, |status| {
            (status.check, status.hardware, status.connected_at) =
                (check, None, self.now.monotonic);
            status.is_shutting_down = false;
            status.record.unkillable_steps.retain(|step| held.contains(step));
        });
    }

    pub(crate) fn disconnected(&mut self, id: NodeId) {
        self.nodes.update(id, |status| (status.boot, status.check) = (None, Check::Unknown));
        self.start_timeout(id);
    }

    /// `failure` says how the health check failed, if it did.
    pub(crate) fn checked(&mut self, id: NodeId, failure: Option<String>) {
        let failed = failure.map(|how| Check::Failed(format!("health check {}", one_line(how))));
        self.nodes.update(id, |status| status.check = failed.unwrap_or(Check::Passed));
        self.review_faults(id);
    }

    /// Unless some hardware was lost, later reports are compared with this one.
    pub(crate) fn hardware_found(&mut self, id: NodeId, mut found: Box<Hardware>) {
        if self.nodes.status(id).hardware.as_ref() == Some(&found) {
            return;
        }
        self.nodes.update(id, |status| status.hardware = Some(found.clone()));
        let status = self.nodes.status(id);
        if status.lost_hardware().is_none() {
            // Otherwise several small losses of memory could add up unnoticed.
            let most_memory = status.record.hardware.as_ref().map(|known| known.resources.memory);
            found.resources.memory = found.resources.memory.max(most_memory.unwrap_or_default());
            self.nodes.update(id, |status| status.record.hardware = Some(found));
            self.nodes.overstated(id).into_iter().for_each(|notice| self.effects.warn(notice));
        }
        self.review_faults(id);
    }

    /// Later reports are compared with the hardware that the node has now.
    pub(crate) fn accept_hardware(&mut self, id: NodeId) {
        self.nodes.update(id, |status| status.record.hardware.clone_from(&status.hardware));
        self.review_faults(id);
    }

    /// The step's processes have outlasted SIGKILL by `UnkillableStepTimeout`.
    pub(crate) fn cannot_kill(&mut self, id: NodeId, step: StepKey) {
        self.nodes.update(id, |status| status.record.unkillable_steps.push(step));
        self.review_faults(id);
    }

    /// Drains a node that has a fault, and resumes one that is known to have recovered.
    fn review_faults(&mut self, id: NodeId) {
        let status = self.nodes.status(id);
        if let Some(reason) = status.fault() {
            self.take_out_of_service(id, DownKind::Unhealthy, reason);
        } else if status.check == Check::Passed && status.down_kind() == Some(DownKind::Unhealthy) {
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
        if self.nodes.status(id).record.unkillable_steps.contains(&step) {
            self.nodes.update(id, |status| status.record.unkillable_steps.retain(|it| *it != step));
            self.review_faults(id);
        }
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
