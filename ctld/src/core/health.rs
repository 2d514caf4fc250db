//! Takes nodes out of service and brings them back, on an admin's word or for their silence.
//!
//! Jobs wait only so long for a node that is silent or down. It is then written off: they end
//! without it, and it takes no work until it has cleared up what they left.

use std::collections::BTreeSet;
use std::time::Duration;

use crane_model::{
    Cause, HostList, JobId, NodeChange, NodeName, NodeRecord, NodeUpdate, NodesUpdated, Outage,
    OutageKind, Refusal, StepKey, earliest, one_line,
};

use super::nodes::NodeId;
use super::{Caller, Cluster, Now};

/// How long after the SIGKILL a node that was set down has to report that its jobs are gone.
const LAST_WORDS: Duration = Duration::from_secs(5);

/// All that is known of a node and does not come from the configuration or from its jobs.
#[derive(Clone, Debug)]
pub(super) struct NodeStatus {
    pub record: NodeRecord,
    /// Its boot id, while it is connected.
    pub boot: Option<String>,
    /// Steps that still have processes there, though their jobs have ended without it.
    pub stale: BTreeSet<StepKey>,
    /// When its timeout began, until it connects or is written off.
    missed_since: Option<Duration>,
    /// Both are by the controller's monotonic clock.
    pub write_off_at: Option<Duration>,
}

impl NodeStatus {
    pub(super) fn new(name: NodeName) -> Self {
        let record = NodeRecord { name, last_boot: None, outage: None, owed_epilogs: Vec::new() };
        Self { record, boot: None, stale: BTreeSet::new(), missed_since: None, write_off_at: None }
    }

    pub(super) fn takes_work(&self) -> bool {
        self.boot.is_some() && self.record.outage.is_none() && !self.is_clearing()
    }

    /// It would take work if it were connected.
    pub(super) fn is_awaited(&self) -> bool {
        self.boot.is_none() && self.record.outage.is_none()
    }

    pub(super) fn is_clearing(&self) -> bool {
        !self.stale.is_empty() || !self.record.owed_epilogs.is_empty()
    }

    /// A restarted controller knows of a node's stale steps only once it has connected.
    pub(super) fn may_be_littered(&self) -> bool {
        self.is_clearing()
            || (self.boot.is_none() && self.outage().is_some_and(|kind| kind.is_down()))
    }

    fn stop_waiting(&mut self) {
        (self.missed_since, self.write_off_at) = (None, None);
    }

    pub(super) fn outage(&self) -> Option<OutageKind> {
        self.record.outage.as_ref().map(|outage| outage.kind)
    }
}

impl Cluster {
    /// Changes all of the nodes, or none.
    pub(crate) fn update_nodes(
        &mut self,
        caller: Caller,
        NodeUpdate { nodes, change, reason }: NodeUpdate,
        now: Now,
    ) -> Result<NodesUpdated, Refusal> {
        self.require_admin(caller, "change a node's state")?;
        let reason = one_line(reason.trim());
        if reason.is_empty() && !matches!(change, NodeChange::Resume | NodeChange::Undrain) {
            let why = "a node that is out of service needs a reason (add Reason=\"…\")";
            return Err(Refusal::Invalid(why.to_owned()));
        }
        let mut unchanged = HostList::default();
        for id in self.node_ids(&nodes)? {
            let kind = match (change, self.nodes[id].status.outage()) {
                (NodeChange::Down, _) => Some(OutageKind::Down),
                (NodeChange::Drain, _) => Some(OutageKind::Drained),
                (NodeChange::Reword, Some(kind)) => Some(kind),
                (NodeChange::Resume, Some(_)) => None,
                (NodeChange::Undrain, Some(kind)) if !kind.is_down() => None,
                _ => {
                    unchanged.0.push(self.nodes[id].name.clone());
                    continue;
                }
            };
            let (by, since) = (Some(caller.user.uid), now.wall);
            self.set_outage(
                id,
                kind.map(|kind| Outage { kind, reason: reason.clone(), by, since }),
            );
            if change == NodeChange::Down {
                let why = format!("{} was set down: {reason}", self.nodes[id].name);
                self.fail_tenants(id, &why, now);
                self.hurry(id, now);
            } else if kind.is_none() {
                self.nodes.set_status(id, NodeStatus::stop_waiting);
                self.expect(id, now);
            }
        }
        let state = if change == NodeChange::Undrain { "drained" } else { "drained or down" };
        let notice = (!unchanged.0.is_empty())
            .then(|| format!("nothing was changed on {unchanged}: not {state}"));
        Ok(NodesUpdated { notices: notice.into_iter().collect() })
    }

    /// Its connection has carried nothing for the whole timeout.
    pub(crate) fn node_fell_silent(&mut self, node: &NodeName, now: Now) {
        if let Some(id) = self.nodes.id(node) {
            self.write_off_by(id, now.monotonic);
        }
    }

    /// Starts the timeout of each node that is not connected.
    pub(super) fn expect_nodes(&mut self, now: Now) {
        self.nodes.ids().for_each(|id| self.expect(id, now));
        self.write_off_overdue(now);
    }

    pub(super) fn expect(&mut self, id: NodeId, now: Now) {
        if matches!(self.nodes[id].status, NodeStatus { boot: None, missed_since: None, .. }) {
            self.nodes.set_status(id, |status| status.missed_since = Some(now.monotonic));
            self.apply_timeout(id);
        }
    }

    /// Counts the present `NodeTimeout` from when the node went missing.
    pub(super) fn apply_timeout(&mut self, id: NodeId) {
        let Some(since) = self.nodes[id].status.missed_since else { return };
        let due = self.config.node_settings.timeout.map(|timeout| since + timeout);
        self.nodes.set_status(id, |status| {
            let hurried = status.write_off_at.filter(|_| status.outage() == Some(OutageKind::Down));
            status.write_off_at = earliest(hurried, due);
        });
    }

    /// Takes in a node whose inventory has been compared.
    pub(super) fn admit(&mut self, id: NodeId, boot: String, stale: BTreeSet<StepKey>, now: Now) {
        let last_boot = self.nodes[id].status.record.last_boot.clone();
        if last_boot.as_ref() != Some(&boot) {
            self.amend_record(id, |record| record.last_boot = Some(boot.clone()));
            if last_boot.is_some() {
                self.fail_tenants(id, &format!("{} rebooted", self.nodes[id].name), now);
            }
        }
        self.nodes.set_status(id, |status| {
            (status.boot, status.stale) = (Some(boot), stale);
            status.stop_waiting();
        });
        if self.nodes[id].status.outage() == Some(OutageKind::Down) {
            self.hurry(id, now);
        }
        self.repeat_hooks(id);
        self.clear_up(id);
    }

    /// No process of the step is left on the node.
    pub(super) fn step_cleared(&mut self, node: &NodeName, step: StepKey) {
        let id = self.nodes.id(node).filter(|id| self.nodes[*id].status.stale.contains(&step));
        if let Some(id) = id {
            self.nodes.set_status(id, |status| status.stale.retain(|other| *other != step));
            self.clear_up(id);
        }
    }

    /// Takes a node that was written off as far towards service as it can now go.
    pub(super) fn clear_up(&mut self, id: NodeId) {
        let status = &self.nodes[id].status;
        if status.boot.is_none() || !status.stale.is_empty() {
            return;
        }
        for order in &status.record.owed_epilogs {
            self.journal.run_hook(&status.record.name, order.clone());
        }
        self.needs_pass = true;
        if status.outage() == Some(OutageKind::Silent) && !status.is_clearing() {
            self.set_outage(id, None);
        }
    }

    pub(super) fn write_off_overdue(&mut self, now: Now) {
        while let Some((_, id)) = self.nodes.next_write_off().filter(|(at, _)| *at <= now.monotonic)
        {
            self.write_off(id, now);
        }
        self.next_write_off = (self.nodes.next_write_off())
            .and_then(|(at, _)| now.wall.checked_add(at - now.monotonic).ok());
    }

    /// The controller's own decision, which never replaces one that an admin has to lift.
    pub(super) fn withdraw(&mut self, id: NodeId, kind: OutageKind, reason: String, now: Now) {
        let since = match &self.nodes[id].status.record.outage {
            None => now.wall,
            Some(old) if matches!(old.kind, OutageKind::Drained | OutageKind::Down) => return,
            Some(old) if old.kind != kind => now.wall,
            Some(old) if old.reason == reason || old.by.is_some() => return,
            Some(old) => old.since,
        };
        self.set_outage(id, Some(Outage { kind, reason, by: None, since }));
    }

    pub(super) fn set_outage(&mut self, id: NodeId, outage: Option<Outage>) {
        let name = &self.nodes[id].name;
        self.journal.warn(match &outage {
            Some(Outage { kind, reason, .. }) if kind.is_down() => {
                format!("{name} is down: {reason}")
            }
            Some(Outage { reason, .. }) => format!("{name} is drained: {reason}"),
            None => format!("{name} is back in service"),
        });
        self.amend_record(id, |record| record.outage = outage);
    }

    pub(super) fn amend_record(&mut self, id: NodeId, change: impl FnOnce(&mut NodeRecord)) {
        self.nodes.set_status(id, |status| change(&mut status.record));
        self.journal.node_changed(self.nodes[id].status.record.clone());
        self.needs_pass = true;
    }

    pub(super) fn jobs_on(&self, id: NodeId) -> Vec<JobId> {
        self.nodes[id].pool.tenants.iter().map(|tenant| tenant.job).collect()
    }

    /// A node that is down is often hung, so its jobs wait no longer than a sound one would need.
    /// They do wait that long, so that a job's next run does not meet its last.
    fn hurry(&mut self, id: NodeId, now: Now) {
        let wait = match self.nodes[id].status.boot {
            Some(_) => self.config.patience.kill_wait + LAST_WORDS,
            None => Duration::ZERO,
        };
        self.write_off_by(id, now.monotonic + wait);
    }

    fn write_off_by(&mut self, id: NodeId, at: Duration) {
        self.nodes
            .set_status(id, |status| status.write_off_at = earliest(status.write_off_at, Some(at)));
    }

    fn write_off(&mut self, id: NodeId, now: Now) {
        self.nodes.set_status(id, NodeStatus::stop_waiting);
        if self.nodes[id].status.is_awaited() {
            self.withdraw(id, OutageKind::Silent, "Not responding".to_owned(), now);
        }
        let node = self.nodes[id].name.clone();
        let why = format!("{node} stopped responding");
        self.fail_tenants(id, &why, now);
        for job in self.jobs_on(id) {
            for step in self.launched_on(&node, job) {
                self.lose(&node, step, why.clone(), now);
                self.nodes.set_status(id, |status| status.stale.extend([step]));
            }
            if let Some(epilog) = self.excuse_from_hooks(&node, job) {
                self.amend_record(id, |record| record.owed_epilogs.push(epilog));
            }
        }
        self.clear_up(id);
    }

    fn fail_tenants(&mut self, id: NodeId, why: &str, now: Now) {
        for job in self.jobs_on(id) {
            if let Some(live) = self.jobs.get_mut(&job) {
                live.fail(Cause::NodeFailure, why, &mut self.journal, now);
            }
        }
    }

    /// `ALL` names every node.
    pub(super) fn node_ids(&self, nodes: &HostList) -> Result<BTreeSet<NodeId>, Refusal> {
        if matches!(&nodes.0[..], [word] if word.means_all()) {
            return Ok(self.nodes.ids().collect());
        }
        let id = |node| {
            self.nodes.id(node).ok_or_else(|| Refusal::Invalid(format!("there is no node {node}")))
        };
        nodes.0.iter().map(id).collect()
    }
}
