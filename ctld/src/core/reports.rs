//! Takes in what supervisors report.

use std::time::Duration;

use crane_model::{
    Action, Cause, ClockReading, Ending, EventKind, NodeName, Progress, StepId, StepReport, Timing,
    TraceKind,
};
use jiff::Timestamp;

use super::clock::owns_clock;
use super::journal::Journal;
use super::{Cluster, Live, Now};

impl Cluster {
    pub(crate) fn step_reported(&mut self, node: &NodeName, report: StepReport, now: Now) {
        let key = report.step;
        let is_finished = report.progress.verdict().is_some();
        if is_finished {
            self.journal.order(node, key, Action::Forget);
            self.step_cleared(node, key);
        }
        let live = self.jobs.get_mut(&key.job).filter(|live| live.job.restarts == key.run);
        match live.and_then(|live| Some((live.unfinished_part(key.step, node)?, live))) {
            Some((index, live)) => live.hear(index, node, report, &mut self.journal, now),
            None if report.progress == Progress::Running => {
                self.journal.order(node, key, Action::End(Cause::Cancelled))
            }
            None => {}
        }
    }
}

impl Live {
    pub(super) fn unfinished_part(&self, step: StepId, node: &NodeName) -> Option<usize> {
        let mut parts = self.steps.get(&step)?.parts.iter();
        parts.position(|part| part.share.node == *node && part.progress.verdict().is_none())
    }

    fn hear(
        &mut self,
        index: usize,
        node: &NodeName,
        report: StepReport,
        journal: &mut Journal,
        now: Now,
    ) {
        let StepReport { step: key, progress, timing, age } = report;
        let taken = earlier(now.wall, age);
        journal.job_changed(key.job);
        journal.step_changed(key);
        if let Some(timing) = &timing {
            self.hear_timing((key.step, index), timing, taken, journal);
        }
        if let Some(verdict) = progress.verdict().cloned() {
            let lasted = timing.as_ref().and_then(|timing| Some(timing.liftoff?.since));
            journal.trace(
                &self.job,
                taken,
                TraceKind::Finished { step: key.step, node: node.clone(), verdict, lasted },
            );
        }
        let Some(step) = self.steps.get_mut(&key.step) else { return };
        let (from_owner, is_primary) = (owns_clock(step, index), step.role.is_primary());
        step.parts[index].progress = progress.clone();
        let all_ending = step.parts.iter().all(|part| part.progress != Progress::Running);

        let job_cause = match (progress.cause(), &timing) {
            (None, Some(timing)) => return self.hear_clock(from_owner, timing, age, now),
            (Some(cause @ (Cause::TimeLimit | Cause::NodeFailure)), _) => Some(cause),
            // A job that takes the hint of a cut end, and exits, has still been cut short.
            (Some(Cause::Exited), _) if is_primary => {
                let cut = timing.as_ref().and_then(|timing| timing.terms.cut);
                all_ending.then_some(cut.map_or(Cause::Exited, |cut| cut.cause))
            }
            (Some(cause), _) if is_primary => Some(cause),
            (Some(cause @ (Cause::LaunchFailure | Cause::SupervisorLost)), _) => {
                self.end_step(key.step, cause, journal);
                None
            }
            _ => None,
        };
        if let Some(cause) = job_cause {
            self.hear_end(cause, node, timing.as_ref(), taken, journal);
        }
        if progress.verdict().is_some() {
            self.retire_finished_steps(journal, Now { wall: taken, ..now });
        }
    }

    fn hear_timing(
        &mut self,
        (id, index): (StepId, usize),
        timing: &Timing,
        taken: Timestamp,
        journal: &mut Journal,
    ) {
        let Some(step) = self.steps.get_mut(&id) else { return };
        let (own, jobs): (Vec<_>, Vec<_>) = timing.warnings.iter().partition(|warning| warning.own);
        let speaks_for_step =
            step.parts[..index].iter().all(|part| part.progress != Progress::Running);
        let part = &mut step.parts[index];
        let last_revision = part.revision.replace(timing.terms.revision);
        let (is_first_report, node) = (last_revision.is_none(), part.share.node.clone());
        if let Some(liftoff) = timing.liftoff.filter(|_| is_first_report) {
            let age = [liftoff.relay, liftoff.setup]
                .into_iter()
                .fold(liftoff.since, Duration::saturating_add);
            journal.trace(
                &self.job,
                earlier(taken, age),
                TraceKind::Launched { step: id, node, liftoff },
            );
        } else if last_revision.is_some_and(|last| last < timing.terms.revision) {
            journal.trace(
                &self.job,
                taken,
                TraceKind::Revised { step: id, node, terms: timing.terms },
            );
        }

        for delivery in timing.deliveries.iter().skip(part.deliveries as usize) {
            let warned = EventKind::Warned {
                step: id,
                node: part.share.node.clone(),
                delivery: delivery.clone(),
            };
            journal.record(&self.job, when(timing, taken, delivery.sent), warned);
            part.deliveries += 1;
        }
        if is_first_report && index == 0 {
            step.origin = timing.origin;
            step.started_at = when(timing, taken, timing.origin);
        }
        if speaks_for_step {
            step.warnings = own;
            if let Some(run) = self.job.running_mut().filter(|_| step.role.is_primary()) {
                run.warnings = jobs;
                run.started_at = step.started_at;
            }
        }
    }

    /// A supervisor has begun an end that is the whole job's.
    fn hear_end(
        &mut self,
        cause: Cause,
        node: &NodeName,
        timing: Option<&Timing>,
        taken: Timestamp,
        journal: &mut Journal,
    ) {
        let mut ending = Ending { cause, revision: self.job.terms.revision };
        let mut clock = ClockReading { elapsed: self.job.elapsed(taken), at: taken };
        if let Some(timing) = timing {
            let elapsed = timing.end_began.unwrap_or(timing.elapsed);
            ending.revision = timing.terms.revision;
            clock = ClockReading { elapsed, at: when(timing, taken, elapsed) };
        }
        if !self.end_job(ending, clock, journal) {
            return;
        }
        if let Some(limit) =
            timing.map(|timing| timing.terms.limit).filter(|limit| *limit != self.job.terms.limit)
        {
            self.job.terms.limit = limit;
            journal.record(
                &self.job,
                taken,
                EventKind::LimitRestored { node: node.clone(), limit },
            );
        }
    }
}

/// When the job's clock read `moment`, by a report that was true at `taken`.
fn when(timing: &Timing, taken: Timestamp, moment: Duration) -> Timestamp {
    earlier(taken, timing.elapsed.saturating_sub(moment))
}

fn earlier(time: Timestamp, by: Duration) -> Timestamp {
    time.checked_sub(by).unwrap_or(time)
}
