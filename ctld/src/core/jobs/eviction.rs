//! Brings forward the end of a job whose node is going away. The job is warned as of any other end,
//! and is then requeued with its age.

use std::time::Duration;

use crane_model::job::{EarlyEnd, EndReason, EventKind, Eviction, JobState, RequeueDecision};
use crane_model::node::NodeName;
use crane_model::wire::StepTiming;

use super::active::ActiveJob;
use crate::core::effects::PendingEffects;
use crate::core::time::Now;

/// An exit this close to an eviction's end may be the result of a step's SIGTERM on another node.
const END_MARGIN: Duration = Duration::from_secs(1);

/// Why, and how soon, a node's jobs must leave it.
#[derive(Clone)]
pub(crate) struct EvictionOrder {
    pub node: NodeName,
    /// The uid that asked for it, and the reason. `None` for a shutdown.
    pub request: Option<(u32, String)>,
    /// For a shutdown, the most time that a job is given.
    pub grace: Duration,
}

impl ActiveJob {
    /// Returns false if the job is to end sooner anyway.
    pub(crate) fn evict(
        &mut self,
        order: &EvictionOrder,
        effects: &mut PendingEffects,
        now: Now,
    ) -> bool {
        let grace = match order.request {
            Some(_) => order.grace,
            None => self.longest_lead().unwrap_or_default().min(order.grace),
        };
        self.evict_within(grace, order.clone(), effects, now)
    }

    fn evict_within(
        &mut self,
        grace: Duration,
        EvictionOrder { node, request, .. }: EvictionOrder,
        effects: &mut PendingEffects,
        now: Now,
    ) -> bool {
        let kind = if request.is_some() { Eviction::Requested } else { Eviction::Shutdown };
        let (job, mut terms) = (self.job(), self.job().terms);
        if job.state() == JobState::Completing || !terms.evict(kind, grace, job.elapsed(now.wall)) {
            return false;
        }
        self.set_suspended(false, now);
        self.job_mut().terms.cut = terms.cut;
        if kind == Eviction::Requested {
            self.decide_requeue(RequeueDecision::RequeueIfPreempted);
        }
        let (by, reason) = request.unzip();
        self.record(
            now.wall,
            EventKind::Evicted { node, by, reason: reason.unwrap_or_default() },
            effects,
        );
        self.send_revision(effects);
        true
    }

    /// A node warns its own steps of a shutdown even while the controller is away. This passes the end
    /// that it has chosen on to the job's other nodes. The report is `age` old.
    pub(super) fn follow_shutdown(
        &mut self,
        node: &NodeName,
        (timing, age): (&StepTiming, Duration),
        effects: &mut PendingEffects,
        now: Now,
    ) {
        let is_shutdown = |cut: &EarlyEnd| cut.eviction == Some(Eviction::Shutdown);
        if let Some(cut) = timing.terms.cut.filter(is_shutdown)
            && !self.job().terms.cut.as_ref().is_some_and(is_shutdown)
        {
            let grace = cut.at.saturating_sub(timing.elapsed.saturating_add(age));
            self.evict_within(
                grace,
                EvictionOrder { node: node.clone(), request: None, grace },
                effects,
                now,
            );
        }
    }

    /// The cause of a run whose primary step has exited by itself before its early end.
    ///
    /// A job that is being cancelled, requeued or preempted still is. But nobody wants rid of an evicted
    /// job that finishes before it has been warned, and overtime ends as any time limit does.
    pub(super) fn cause_of_exit(&self, timing: &StepTiming) -> EndReason {
        let Some(cut) = timing.terms.cut else { return EndReason::Exited };
        let was_warned = self.job().run().is_some_and(|run| run.warned_at.is_some())
            || timing.deliveries.iter().any(|sent| sent.spec.memory_percent.is_none());
        let is_early =
            timing.end_began.unwrap_or(timing.elapsed).saturating_add(END_MARGIN) < cut.at;
        let is_own = cut.cause == EndReason::TimeLimit
            || (cut.eviction.is_some() && is_early && !was_warned);
        if is_own { EndReason::Exited } else { cut.cause }
    }
}
