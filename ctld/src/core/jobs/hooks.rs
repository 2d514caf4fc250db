//! A job's prologs and epilogs.
//!
//! A run lists the nodes that have yet to finish each of the two hooks. No step is launched until
//! the prolog's list is empty, and no resource is released until the epilog's is.

use crane_model::api::TraceKind;
use crane_model::config::Config;
use crane_model::job::{EndReason, RequeueDecision};
use crane_model::node::{HookEnv, HookKey, HookKind, HookRequest, NodeName};
use crane_model::text::HostList;

use super::active::ActiveJob;
use crate::core::effects::PendingEffects;
use crate::core::time::Now;

impl ActiveJob {
    /// Tells the job's nodes to run the hook that is due, unless they have been told.
    pub(crate) fn order_hooks(&mut self, config: &Config, effects: &mut PendingEffects) {
        let due = self.due_hook().filter(|(kind, _)| self.ordered_hook != Some(*kind));
        let Some((kind, nodes)) = due else { return };
        let env = HookEnv::new(&config.cluster_name, self.job());
        for node in &nodes.0 {
            effects.run_hook(node, self.hook_request(env.clone(), kind, node));
        }
        self.ordered_hook = Some(kind);
    }

    /// Repeats the order to a node that has reconnected and may have missed it.
    pub(crate) fn repeat_hook(
        &self,
        node: &NodeName,
        config: &Config,
        effects: &mut PendingEffects,
    ) {
        if let Some((kind, _)) = self.due_hook().filter(|(_, nodes)| nodes.0.contains(node)) {
            let env = HookEnv::new(&config.cluster_name, self.job());
            effects.run_hook(node, self.hook_request(env, kind, node));
        }
    }

    /// `failure` says how the hook failed, if it did. Returns whether the job was waiting for it.
    pub(crate) fn hook_ended(
        &mut self,
        node: &NodeName,
        key: HookKey,
        failure: Option<&str>,
        effects: &mut PendingEffects,
        now: Now,
    ) -> bool {
        if self.job().restarts != key.run || !self.stop_waiting_for(key.kind, node) {
            return false;
        }
        let (hook, failed) = (key.kind, failure.map(str::to_owned));
        let ended = TraceKind::HookEnded { hook, node: node.clone(), failure: failed };
        effects.trace(self.job(), now.wall, ended);
        // Elapsed time counts from the end of the prolog. This skips epilogs, since `ending` is set by then.
        if let Some(run) = self.run_mut().filter(|run| run.ending.is_none()) {
            run.clock.at = now.wall;
        }
        let why = failure.map(|how| format!("the {} on {node} {how}", hook.name()));
        if why.is_some_and(|why| self.fail(EndReason::LaunchFailure, &why, effects, now)) {
            // The job itself may be the cause, and would then drain one node after another.
            self.decide_requeue(RequeueDecision::RequeueHeld);
        }
        true
    }

    /// Lets the job end without a lost node. Returns the epilog that the node must run on its return.
    pub(crate) fn stop_waiting_for_hooks(
        &mut self,
        node: &NodeName,
        config: &Config,
    ) -> Option<HookRequest> {
        self.stop_waiting_for(HookKind::Prolog, node);
        self.stop_waiting_for(HookKind::Epilog, node).then(|| {
            let env = HookEnv::new(&config.cluster_name, self.job());
            self.hook_request(env, HookKind::Epilog, node)
        })
    }

    /// The hook that the job is waiting for, and the nodes that have yet to finish it.
    fn due_hook(&self) -> Option<(HookKind, &HostList)> {
        let run = self.job().run()?;
        if !run.prologs.0.is_empty() {
            return Some((HookKind::Prolog, &run.prologs));
        }
        let is_due = self.steps().len() == 0 && !run.epilogs.0.is_empty();
        is_due.then_some((HookKind::Epilog, &run.epilogs))
    }

    fn hook_request(&self, mut env: HookEnv, kind: HookKind, node: &NodeName) -> HookRequest {
        let job = self.job();
        if let Some(allocation) = job.allocations().iter().find(|part| part.node == *node) {
            env.set_gpus(&allocation.holding);
        }
        HookRequest { key: HookKey { job: job.id, run: job.restarts, kind }, job: env }
    }

    /// Returns whether the job was waiting for this hook on this node.
    fn stop_waiting_for(&mut self, kind: HookKind, node: &NodeName) -> bool {
        let Some(run) = self.run_mut() else { return false };
        let nodes = match kind {
            HookKind::Prolog => &mut run.prologs.0,
            HookKind::Epilog => &mut run.epilogs.0,
        };
        nodes.iter().position(|other| other == node).map(|index| nodes.remove(index)).is_some()
    }
}
