//! On each connection, compares what a node should be running with what it is.

use std::collections::BTreeSet;
use std::time::Duration;

use crane_model::{
    Action, Cause, Enforcement, HostList, JobId, NodeName, Progress, StepKey, StepReport, Verdict,
};

use super::clock::owns_clock;
use super::{Cluster, Now};

impl Cluster {
    pub(crate) fn knows(&self, node: &NodeName) -> bool {
        self.nodes.id(node).is_some()
    }

    pub(crate) fn node_enforces(&mut self, node: &NodeName, enforcement: Option<Enforcement>) {
        self.nodes.set_enforcement(node, enforcement);
    }

    /// `held` is every step that the node has a record of. Some may not have reported yet.
    pub(crate) fn node_connected(
        &mut self,
        node: &NodeName,
        boot: String,
        held: &[StepKey],
        reports: Vec<StepReport>,
        now: Now,
    ) {
        let Some(id) = self.nodes.id(node) else { return };
        self.journal.drop_orders_for(node);
        let mut stale: BTreeSet<StepKey> = held.iter().copied().collect();
        for report in reports {
            if report.progress.verdict().is_some() {
                stale.remove(&report.step);
            }
            self.step_reported(node, report, now);
        }

        for job in self.jobs_on(id) {
            for step in self.launched_on(node, job) {
                if stale.remove(&step) {
                    self.catch_up(node, step, now);
                } else {
                    self.account_for_missing(node, &boot, step, now);
                }
            }
            self.journal.stirred.insert(job);
        }
        self.admit(id, boot, stale, now);
        self.needs_pass = true;
    }

    /// Its jobs carry on under their supervisors, and it gets no new ones.
    pub(crate) fn node_disconnected(&mut self, node: &NodeName, now: Now) {
        let Some(id) = self.nodes.id(node) else { return };
        self.nodes.set_status(id, |status| status.boot = None);
        self.expect(id, now);
        self.needs_pass = true;
    }

    /// The nodes where a supervisor of the job lacks this revision of its terms, and whether it is
    /// worth waiting for any of them.
    pub(crate) fn lagging(&self, job: JobId, run: u32, revision: u32) -> (HostList, bool) {
        let parts = self
            .jobs
            .get(&job)
            .filter(|live| live.job.restarts == run)
            .into_iter()
            .flat_map(|live| live.parts());
        let behind = parts.filter(|(_, part)| part.lacks(revision));
        let nodes: BTreeSet<&NodeName> = behind.map(|(_, part)| &part.share.node).collect();
        let any_connected = nodes.iter().any(|node| self.nodes.boot(node).is_some());
        (nodes.into_iter().cloned().collect(), any_connected)
    }

    /// Fails what runs on nodes that have left the configuration, since they can never report.
    pub(super) fn abandon_unknown_nodes(&mut self, now: Now) {
        let shares = self
            .running()
            .flat_map(|live| live.job.shares().iter().map(|share| (live.job.id, &share.node)));
        let lost: Vec<(JobId, NodeName)> = shares
            .filter(|(_, node)| !self.knows(node))
            .map(|(job, node)| (job, node.clone()))
            .collect();
        for (job, node) in lost {
            let why = format!("{node} is no longer in the configuration");
            for step in self.launched_on(&node, job) {
                self.lose(&node, step, why.clone(), now);
            }
            if let Some(live) = self.jobs.get_mut(&job) {
                live.fail(Cause::NodeFailure, &why, &mut self.journal, now);
            }
            self.excuse_from_hooks(&node, job);
        }
    }

    pub(super) fn launched_on(&self, node: &NodeName, job: JobId) -> Vec<StepKey> {
        let parts = self.jobs.get(&job).into_iter().flat_map(|live| live.parts());
        parts
            .filter(|(_, part)| {
                part.share.node == *node && part.boot.is_some() && part.progress.verdict().is_none()
            })
            .map(|(step, _)| step.key)
            .collect()
    }

    /// Repeats what the supervisor may have missed.
    fn catch_up(&mut self, node: &NodeName, key: StepKey, now: Now) {
        let live = &self.jobs[&key.job];
        let Some(index) = live.unfinished_part(key.step, node) else { return };
        let (terms, step) = (live.job.terms, &live.steps[&key.step]);
        let part = &step.parts[index];
        if part.progress != Progress::Running {
            return;
        }
        if part.revision < Some(terms.revision) {
            let may_be_wrong =
                live.job.run().is_some_and(|run| run.ever_suspended) && !owns_clock(step, index);
            let anchor = live.anchored_clock(now).filter(|_| may_be_wrong);
            self.journal.order(node, key, Action::Revise { terms, anchor });
        }
        if let Some(cause) = step.ending {
            self.journal.order(node, key, Action::End(cause));
        }
    }

    /// A node records a step before it starts it. So a step that it has no record of never started,
    /// unless the record went with a reboot or was deleted.
    fn account_for_missing(&mut self, node: &NodeName, boot: &str, key: StepKey, now: Now) {
        let Some(step) = self.jobs.get_mut(&key.job).and_then(|live| live.steps.get_mut(&key.step))
        else {
            return;
        };
        let Some(part) = step.parts.iter_mut().find(|part| part.share.node == *node) else {
            return;
        };
        if part.boot.as_deref() != Some(boot) {
            self.lose(node, key, format!("{node} rebooted"), now);
        } else if part.revision.is_some() {
            self.lose(node, key, format!("{node} lost its record of step {key}"), now);
        } else {
            part.boot = None;
            self.journal.step_changed(key);
        }
    }

    pub(super) fn lose(&mut self, node: &NodeName, step: StepKey, why: String, now: Now) {
        let progress = Progress::Finished(Verdict::without_exit(Cause::NodeFailure, why));
        self.step_reported(
            node,
            StepReport { step, progress, timing: None, age: Duration::ZERO },
            now,
        );
    }
}
