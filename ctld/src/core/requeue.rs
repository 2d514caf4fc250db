//! Whether a run is followed by another, and the making of that run.

use crane_model::{
    Cause, Changed, EventKind, Hold, HostList, Job, JobState, MailTypes, Phase, Refusal, Sequel,
    Terms, Verdict,
};

use super::{Caller, Cluster, Live, Now};

impl Live {
    pub(super) fn decide(&mut self, sequel: Sequel) {
        if let Some(run) = self.job.running_mut() {
            run.sequel = run.sequel.max(sequel);
        }
    }
}

impl Cluster {
    /// The next run of a job whose present one has ended with `verdict`, if it is to have one.
    pub(super) fn sequel(&self, job: &Job, verdict: &Verdict) -> Option<Job> {
        let sequel = job.run()?.sequel;
        let is_wanted = match sequel {
            Sequel::Cancelled => false,
            Sequel::Requeue | Sequel::RequeueHeld => true,
            Sequel::RequeueIfPreempted if verdict.cause == Cause::Preempted => true,
            Sequel::Undecided | Sequel::RequeueIfPreempted => {
                job.spec.requeue.is_triggered_by(verdict)
            }
        };
        let hold = (sequel == Sequel::RequeueHeld).then_some(match verdict.cause {
            Cause::LaunchFailure => Hold::LaunchFailure,
            _ => Hold::User,
        });
        let mut next = (is_wanted && job.spec.may_requeue()).then(|| self.next_run(job, hold))?;
        // A job that lost its nodes through no choice of its own keeps its place in the queue.
        next.queued_at = job
            .queued_at
            .filter(|_| matches!(verdict.cause, Cause::Preempted | Cause::NodeFailure));
        Some(next)
    }

    /// Requeues a job that has left memory. `job` is its last run.
    pub(crate) fn requeue_ended(
        &mut self,
        caller: Caller,
        job: Job,
        hold: bool,
        now: Now,
    ) -> Result<Changed, Refusal> {
        self.check_owner(caller, &job)?;
        check_requeue(&job)?;
        let mut changed = Changed {
            before: job.clone(),
            after: job.clone(),
            at: now.wall,
            unconfirmed: HostList::default(),
            notices: Vec::new(),
        };
        if job.state() == JobState::Deadline {
            return Err(Refusal::TooLate(format!(
                "too late: job {} has missed its deadline",
                job.id
            )));
        }
        if job.state() == JobState::Cancelled
            || job.run().is_none_or(|run| run.sequel == Sequel::Cancelled)
        {
            changed.notices.push(no_effect(&job));
            return Ok(changed);
        }
        self.check_submit_limit(job.owner.uid, 1)?;
        changed.after = self.next_run(&job, hold.then_some(Hold::User));
        self.journal.record(&job, now.wall, EventKind::RequeueAsked { by: caller.user.uid });
        self.add(changed.after.clone());
        self.mail_once(&job, MailTypes::REQUEUE, now);
        Ok(changed)
    }

    fn next_run(&self, job: &Job, hold: Option<Hold>) -> Job {
        let is_over_cap =
            job.restarts >= job.spec.requeue.most.unwrap_or(self.config.policy.max_requeues);
        // An admin may have extended the last run past what any partition would now start.
        let limit = job.run().and_then(|run| run.full_limit).unwrap_or(job.limit());
        let most = self.nodes.max_time(&job.spec).unwrap_or(limit);
        Job {
            restarts: job.restarts + 1,
            queued_at: None,
            mailed: if job.spec.mails_as_array() { job.mailed } else { MailTypes::NONE },
            terms: Terms::new(limit.min(most)),
            phase: Phase::Pending { hold: is_over_cap.then_some(Hold::RequeueLimit).or(hold) },
            ..job.clone()
        }
    }
}

pub(super) fn check_requeue(job: &Job) -> Result<(), Refusal> {
    let why = if job.spec.is_batch() {
        "it was submitted with --no-requeue"
    } else {
        "it is not a batch job"
    };
    if job.spec.may_requeue() {
        Ok(())
    } else {
        Err(Refusal::WrongState(format!("job {} cannot be requeued: {why}", job.id)))
    }
}

pub(super) fn no_effect(job: &Job) -> String {
    format!("job {} was cancelled, so a requeue has no effect", job.id)
}
