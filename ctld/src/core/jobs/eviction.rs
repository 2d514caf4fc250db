//! Brings forward the end of a job whose node is going away. The job is warned as of any other end,
//! and is then requeued with its age.

use std::time::Duration;

use crane_model::config::Config;
use crane_model::job::{
    EarlyEnd, EndReason, EventKind, Eviction, JobState, PendingEviction, RequeueDecision,
};
use crane_model::node::NodeName;
use crane_model::wire::StepTiming;
use jiff::Timestamp;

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
        config: &Config,
        effects: &mut PendingEffects,
        now: Now,
    ) -> bool {
        let EvictionOrder { node, request, grace } = order.clone();
        let Some((by, reason)) = request else {
            let grace = self.longest_lead().unwrap_or_default().min(grace);
            let order = EvictionOrder { node, request: None, grace };
            return self.evict_within(order, self.time_past_limit(config), effects, now);
        };
        let (at, before) =
            (now.wall.checked_add(grace).unwrap_or(Timestamp::MAX), self.job().terms.cut);
        if let Some(run) =
            self.run_mut().filter(|run| run.pending_eviction.as_ref().is_none_or(|it| at < it.at))
        {
            run.pending_eviction = Some(Box::new(PendingEviction { at, node, by, reason }));
        }
        self.review_eviction(config, effects, now).is_some() || self.job().terms.cut != before
    }

    /// Applies a pending eviction once it is what would end the job. While a prolog keeps the job's clock
    /// from starting, this returns when to call it again.
    pub(crate) fn review_eviction(
        &mut self,
        config: &Config,
        effects: &mut PendingEffects,
        now: Now,
    ) -> Option<Timestamp> {
        let run = self.job().run()?;
        let PendingEviction { at, node, by, reason } = *run.pending_eviction.clone()?;
        let is_in_prolog = !run.prologs.0.is_empty();
        if is_in_prolog && now.wall < at {
            return Some(at);
        }
        let grace = at.duration_since(now.wall).try_into().unwrap_or_default();
        let order = EvictionOrder { node, request: Some((by, reason)), grace };
        if self.evict_within(order, self.time_past_limit(config), effects, now) {
            self.run_mut()?.pending_eviction = None;
            if is_in_prolog {
                self.end_now(self.job().terms.cause(), effects, now);
            }
        }
        None
    }

    /// How far beyond its limit the job would run if it could stay. A job that is denied its overtime only
    /// because its node is going away is evicted, and does not time out.
    fn time_past_limit(&self, config: &Config) -> Duration {
        if self.job().may_run_over() { Duration::MAX } else { config.patience.over_time_limit }
    }

    fn evict_within(
        &mut self,
        EvictionOrder { node, request, grace }: EvictionOrder,
        past_limit: Duration,
        effects: &mut PendingEffects,
        now: Now,
    ) -> bool {
        let kind = if request.is_some() { Eviction::Requested } else { Eviction::Shutdown };
        let (job, mut terms) = (self.job(), self.job().terms);
        if job.state() == JobState::Completing
            || !terms.evict(kind, grace, job.elapsed(now.wall), past_limit)
        {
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
            let order = EvictionOrder { node: node.clone(), request: None, grace };
            self.evict_within(order, Duration::MAX, effects, now);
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
