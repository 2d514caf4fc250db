//! Ends steps and jobs, and frees what they held once no process is left.

use std::sync::Arc;

use crane_model::{
    Action, Cause, ClockReading, Consumption, Ending, EventKind, Exit, Job, JobId, Outcome, Phase,
    Progress, Sequel, Step, StepId, Verdict,
};
use jiff::Timestamp;

use super::journal::Journal;
use super::{Cluster, Live, Now, Packed};

impl Live {
    /// Begins the end of a running job. Returns false if it had begun, for the first cause stands.
    pub(super) fn end_job(
        &mut self,
        ending: Ending,
        clock: ClockReading,
        journal: &mut Journal,
    ) -> bool {
        let Some(run) = self.job.running_mut().filter(|run| run.ending.is_none()) else {
            return false;
        };
        (run.ending, run.clock) = (Some(ending), clock);
        journal.record(&self.job, clock.at, EventKind::EndBegan { cause: ending.cause });
        // The primary step comes first, so a script is told before it sees its steps die.
        for id in self.steps.keys().copied().collect::<Vec<_>>() {
            let is_shared = id == self.job.primary_step()
                || !matches!(
                    ending.cause,
                    Cause::Exited | Cause::LaunchFailure | Cause::SupervisorLost
                );
            self.end_step(id, if is_shared { ending.cause } else { Cause::Cancelled }, journal);
        }
        true
    }

    /// Ends a running job on the controller's own word.
    pub(super) fn end_job_now(&mut self, cause: Cause, journal: &mut Journal, now: Now) -> bool {
        let clock = ClockReading { elapsed: self.job.elapsed(now.wall), at: now.wall };
        self.end_job(Ending { cause, revision: self.job.terms.revision }, clock, journal)
    }

    /// As [`Self::end_job_now`], for a fault that the job's owner is told of.
    pub(super) fn fail(
        &mut self,
        cause: Cause,
        why: &str,
        journal: &mut Journal,
        now: Now,
    ) -> bool {
        let began = self.end_job_now(cause, journal, now);
        if let Some(run) = self.job.running_mut().filter(|_| began) {
            why.clone_into(&mut run.fault);
        }
        began
    }

    pub(super) fn end_step(&mut self, id: StepId, cause: Cause, journal: &mut Journal) {
        let Some(step) = self.steps.get_mut(&id).filter(|step| step.ending.is_none()) else {
            return;
        };
        step.ending = Some(cause);
        journal.step_changed(step.key);
        for part in step.parts.iter().filter(|part| super::clock::is_supervised(part)) {
            journal.order(&part.share.node, step.key, Action::End(cause));
        }
    }

    pub(super) fn retire_finished_steps(&mut self, journal: &mut Journal, now: Now) {
        let finished: Vec<(StepId, Verdict)> =
            self.steps.iter().filter_map(|(id, step)| Some((*id, verdict(step)?))).collect();
        for (id, verdict) in finished {
            let Some(mut step) = self.steps.remove(&id) else { continue };
            if let Some(run) = self.job.running_mut() {
                run.used = Consumption::total([run.used, verdict.used]);
                if step.role.is_primary() {
                    run.verdict = Some(verdict.clone());
                }
                journal.job_changed(step.key.job);
            }
            self.last_exit = self.last_exit.max(Some(now.wall));
            step.outcome = Some(Outcome { verdict, at: now.wall, requeued: false });
            journal.retire_step(step);
        }
    }
}

/// How the step ended, if it has. A part that was never launched ends when the step is told to.
fn verdict(step: &Step) -> Option<Verdict> {
    let mut verdicts = Vec::new();
    for part in &step.parts {
        match &part.progress {
            Progress::Finished(verdict) => verdicts.push(verdict),
            _ if part.boot.is_none() && step.ending.is_some() => {}
            _ => return None,
        }
    }
    if verdicts.is_empty() {
        return Some(Verdict::without_exit(step.ending?, ""));
    }
    let unlaunched = step.ending.filter(|_| verdicts.len() < step.parts.len());
    let cause = verdicts.iter().map(|verdict| verdict.cause).find(|cause| *cause != Cause::Exited);
    Some(Verdict {
        cause: cause.or(unlaunched).unwrap_or(Cause::Exited),
        exit: Exit::worst(verdicts.iter().map(|verdict| verdict.exit)),
        used: Consumption::total(verdicts.iter().map(|verdict| verdict.used)),
        detail: verdicts
            .iter()
            .map(|verdict| &verdict.detail)
            .find(|detail| !detail.is_empty())
            .cloned()
            .unwrap_or_default(),
    })
}

impl Cluster {
    pub(super) fn retire_if_finished(&mut self, id: JobId, now: Now) {
        let Some(live) =
            self.jobs.get(&id).filter(|live| live.steps.is_empty() && live.due_hook().is_none())
        else {
            return;
        };
        let Some((ending, verdict)) =
            live.job.run().and_then(|run| run.ending.zip(run.verdict.clone()))
        else {
            return;
        };
        let at = live.last_exit.unwrap_or(now.wall);
        self.retire(id, Verdict { cause: ending.cause, ..verdict }, at, now);
    }

    /// Ends the job's run. Unless another follows, the job leaves memory.
    pub(super) fn retire(
        &mut self,
        id: JobId,
        mut verdict: Verdict,
        at: Timestamp,
        now: Now,
    ) -> Option<Packed<Job>> {
        self.set_ticket(id, None);
        let mut job = self.jobs.remove(&id)?.job;
        self.census.set(&job, false);
        self.needs_pass = true;
        if let Some(run) = job.run() {
            verdict.used = run.used;
            self.nodes.release(&job);
            if !run.fault.is_empty() {
                verdict.detail.clone_from(&run.fault);
            }
            self.journal.usage_changed(Arc::make_mut(&mut self.fair_share).ended(&job, now.wall));
            // A cancel that overtook a preemption or a requeue has the last word.
            if run.sequel == Sequel::Cancelled
                && matches!(verdict.cause, Cause::Preempted | Cause::Requeued)
            {
                verdict.cause = Cause::Cancelled;
            }
        }
        let next = self.sequel(&job, &verdict);
        let run = job.run().cloned().map(Box::new);
        job.phase =
            Phase::Ended { outcome: Outcome { verdict, at, requeued: next.is_some() }, run };
        self.journal.record(&job, at, EventKind::Ended { state: job.state() });
        self.journal.retire_job(job.clone());
        match next {
            Some(next) => self.add(next),
            None => {
                self.tell_dependents(&job, None);
                self.wake_namesakes(&job);
            }
        }
        self.mail_end(&job, now);
        Some(job)
    }

    /// The last runs of jobs that have ended for good: those of `stored` that still have, and those
    /// that the store has yet to hear of.
    pub(crate) fn ended(&self, stored: Vec<Job>) -> Vec<Job> {
        let runs =
            stored.into_iter().chain(self.journal.retired().iter().map(|job| Job::clone(job)));
        let last: std::collections::BTreeMap<JobId, Job> = runs.map(|job| (job.id, job)).collect();
        last.into_values()
            .filter(|job| job.outcome().is_some() && !self.jobs.contains_key(&job.id))
            .collect()
    }
}
