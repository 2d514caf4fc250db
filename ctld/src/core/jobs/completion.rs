//! A job whose nodes do not finish together, because one cannot kill a step or has a slow epilog.
//!
//! The job gives back each node that is clean, and stays `COMPLETING` on the others.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use crane_model::job::earliest;
use crane_model::node::NodeName;
use crane_model::resources::NodeAllocation;
use crane_model::step::StepProgress;

use super::active::ActiveJob;
use crate::core::nodes::health::Health;

impl ActiveJob {
    /// Drains each node where a step's processes have outlasted SIGKILL by `UnkillableStepTimeout`.
    /// Returns the time until the next node would be due.
    pub(crate) fn check_kills(&mut self, health: &mut Health<'_>) -> Option<Duration> {
        let (config, now) = (health.config, health.now.monotonic);
        let allowed = config.unkillable_step_timeout.map(|time| config.patience.kill_wait + time);
        let (mut ending_since, mut has_unkillable, mut next) = (BTreeMap::new(), false, None);
        for (step, part) in self.launched_parts() {
            let is_ending = step.ending.is_some() || part.progress != StepProgress::Running;
            let node = &part.share.node;
            let Some(id) = is_ending.then(|| health.nodes.id(node)).flatten() else { continue };
            let key = (step.key.step, node.clone());
            let since = self.ending_since.get(&key).copied().unwrap_or(now);
            ending_since.insert(key, since);

            let status = health.nodes.status(id);
            // A node that was disconnected may have learned of the end only when it returned.
            let due = allowed.map(|allowed| since.max(status.connected_at) + allowed);
            match due.filter(|_| status.is_connected()) {
                _ if status.record.unkillable_steps.contains(&step.key) => has_unkillable = true,
                Some(due) if due <= now => {
                    health.cannot_kill(id, step.key);
                    has_unkillable = true;
                }
                due => next = earliest(next, due),
            }
        }
        (self.ending_since, self.has_unkillable) = (ending_since, has_unkillable);
        Some(next? - now)
    }

    /// The nodes that still have processes of an ending job, once the other nodes need not wait for
    /// them. Normally that is when no process is left anywhere.
    pub(super) fn nodes_left_behind(&self) -> Option<BTreeSet<&NodeName>> {
        let is_ending = self.job().run()?.ending.is_some();
        (self.steps().len() == 0 || (is_ending && self.has_unkillable))
            .then(|| self.launched_parts().map(|(_, part)| &part.share.node).collect())
    }

    /// Marks as released, and returns, the allocations on nodes with no process and no hook left.
    pub(crate) fn release_clean_nodes(&mut self) -> Vec<NodeAllocation> {
        let run = self.job().run().filter(|run| run.ending.is_some());
        let Some((mut kept, run)) = self.nodes_left_behind().zip(run) else {
            return Vec::new();
        };
        kept.extend([&run.prologs, &run.epilogs, &run.released].into_iter().flat_map(|it| &it.0));
        let clean = run.shares.iter().filter(|part| !kept.contains(&part.node));
        let clean: Vec<NodeAllocation> = clean.cloned().collect();
        if !clean.is_empty()
            && let Some(run) = self.run_mut()
        {
            run.released.0.extend(clean.iter().map(|part| part.node.clone()));
        }
        clean
    }
}
