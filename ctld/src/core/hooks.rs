//! Has nodes run the prolog and the epilog, and takes in what they and the health check find.
//!
//! A run lists the nodes that have yet to finish each hook. No step starts until the first list is
//! empty, and nothing is freed until the second is.

use crane_model::{
    Cause, ClockReading, Config, HookKey, HookKind, HookOrder, HostList, JobBrief, JobId, NodeName,
    OutageKind, Sequel, TraceKind, one_line,
};

use super::journal::Journal;
use super::nodes::NodeId;
use super::{Cluster, Live, Now};

impl Live {
    /// The hook that the job is waiting for, and where.
    pub(super) fn due_hook(&self) -> Option<(HookKind, &HostList)> {
        let run = self.job.run()?;
        if !run.prologs.0.is_empty() {
            return Some((HookKind::Prolog, &run.prologs));
        }
        (self.steps.is_empty() && !run.epilogs.0.is_empty())
            .then_some((HookKind::Epilog, &run.epilogs))
    }

    pub(super) fn order_hooks(&mut self, config: &Config, journal: &mut Journal) {
        let due = self.due_hook().filter(|(kind, _)| self.ordered_hook != Some(*kind));
        let Some((kind, nodes)) = due else { return };
        let brief = JobBrief::new(&config.cluster_name, &self.job);
        for node in &nodes.0 {
            journal.run_hook(node, self.hook_order(brief.clone(), kind, node));
        }
        self.ordered_hook = Some(kind);
    }

    fn hook_order(&self, mut brief: JobBrief, kind: HookKind, node: &NodeName) -> HookOrder {
        if let Some(share) = self.job.shares().iter().find(|share| share.node == *node) {
            brief.set_gpus(&share.holding);
        }
        HookOrder { key: HookKey { job: self.job.id, run: self.job.restarts, kind }, job: brief }
    }

    /// Returns whether the job was waiting for that hook there.
    fn strike(&mut self, kind: HookKind, node: &NodeName, journal: &mut Journal) -> bool {
        let Some(run) = self.job.running_mut() else { return false };
        let nodes = match kind {
            HookKind::Prolog => &mut run.prologs.0,
            HookKind::Epilog => &mut run.epilogs.0,
        };
        let Some(index) = nodes.iter().position(|other| other == node) else { return false };
        nodes.remove(index);
        journal.job_changed(self.job.id);
        true
    }
}

impl Cluster {
    /// `failure` says how the hook failed, if it did.
    pub(crate) fn hook_ended(
        &mut self,
        node: &NodeName,
        key: HookKey,
        failure: Option<String>,
        now: Now,
    ) {
        let Some(id) = self.nodes.id(node) else { return };
        self.journal.forget_hook(node, key);
        let (hook, failure) = (key.kind.name(), failure.map(one_line));
        let mut is_news = false;
        if let Some(live) = self.jobs.get_mut(&key.job).filter(|live| live.job.restarts == key.run)
            && live.strike(key.kind, node, &mut self.journal)
        {
            is_news = true;
            let ended = TraceKind::HookEnded {
                hook: key.kind,
                node: node.clone(),
                failure: failure.clone(),
            };
            self.journal.trace(&live.job, now.wall, ended);
            // Only a prolog can end before the job's end has begun.
            if let Some(run) = live.job.running_mut().filter(|run| run.ending.is_none()) {
                run.clock = ClockReading { at: now.wall, ..run.clock };
            }
            let why = failure.as_ref().map(|how| format!("the {hook} on {node} {how}"));
            if why.is_some_and(|why| live.fail(Cause::LaunchFailure, &why, &mut self.journal, now))
            {
                // The job may be what failed it, and would then drain one node after another.
                live.decide(Sequel::RequeueHeld);
            }
        }
        let was_owed = self.nodes[id].status.record.owed_epilogs.iter().any(|owed| owed.key == key);
        if let Some(how) = failure.filter(|_| is_news || was_owed) {
            self.withdraw(id, OutageKind::Drained, format!("{hook} of job {} {how}", key.job), now);
        }
        if was_owed {
            self.amend_record(id, |record| record.owed_epilogs.retain(|owed| owed.key != key));
            self.clear_up(id);
        }
    }

    pub(crate) fn health_checked(&mut self, node: &NodeName, failure: Option<String>, now: Now) {
        let Some(id) = self.nodes.id(node) else { return };
        if let Some(how) = failure {
            self.withdraw(
                id,
                OutageKind::Unhealthy,
                format!("health check {}", one_line(how)),
                now,
            );
        } else if self.nodes[id].status.outage() == Some(OutageKind::Unhealthy) {
            self.set_outage(id, None);
        }
    }

    /// Repeats the orders that a node may have missed.
    pub(super) fn repeat_hooks(&mut self, id: NodeId) {
        let node = &self.nodes[id];
        for live in node.pool.tenants.iter().map(|tenant| &self.jobs[&tenant.job]) {
            if let Some((kind, _)) = live.due_hook().filter(|(_, due)| due.0.contains(&node.name)) {
                let brief = JobBrief::new(&self.config.cluster_name, &live.job);
                self.journal.run_hook(&node.name, live.hook_order(brief, kind, &node.name));
            }
        }
    }

    /// Lets a job end without the node. Returns the epilog that the node then owes.
    pub(super) fn excuse_from_hooks(&mut self, node: &NodeName, job: JobId) -> Option<HookOrder> {
        let live = self.jobs.get_mut(&job)?;
        live.strike(HookKind::Prolog, node, &mut self.journal);
        live.strike(HookKind::Epilog, node, &mut self.journal).then(|| {
            let brief = JobBrief::new(&self.config.cluster_name, &live.job);
            live.hook_order(brief, HookKind::Epilog, node)
        })
    }
}
