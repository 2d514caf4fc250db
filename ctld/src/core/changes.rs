//! What users and admins may do to a job that exists.

use std::time::Duration;

use crane_model::{
    Action, Cause, Change, ChangeRequest, Changed, ClockReading, EventKind, Hold, HostList, Job,
    JobId, JobState, Limit, LimitChange, Patience, Phase, Refusal, Role, Sequel, SignalNumber,
    SignalTarget, Step, StepId, Verdict,
};
use jiff::Timestamp;

use super::journal::Journal;
use super::nodes::Nodes;
use super::requeue::{check_requeue, no_effect};
use super::reservations::check_extension;
use super::{Caller, Cluster, Live, Now, Packed, find};

/// One request, with all that it may touch.
struct Edit<'a> {
    live: &'a mut Live,
    journal: &'a mut Journal,
    nodes: &'a Nodes,
    by: u32,
    is_admin: bool,
    now: Now,
    patience: Patience,
    notices: Vec<String>,
}

impl Cluster {
    pub(crate) fn change(
        &mut self,
        caller: Caller,
        request: &ChangeRequest,
        now: Now,
    ) -> Result<Changed, Refusal> {
        self.follow_wall_clock(now);
        let (id, is_admin, by) = (request.job, self.is_admin(caller), caller.user.uid);
        self.jobs.get(&id).map(|live| self.check_owner(caller, &live.job)).transpose()?;
        let live = find(&mut self.jobs, self.last_job, id)?;
        let before = live.job.clone();
        let mut edit = Edit {
            live,
            journal: &mut self.journal,
            nodes: &self.nodes,
            by,
            is_admin,
            now,
            patience: self.config.patience,
            notices: Vec::new(),
        };
        match request.change {
            Change::Limit(change) => edit.change_limit(change, request.force)?,
            Change::Requeue { hold } => edit.requeue(hold)?,
            Change::Hold => edit.hold()?,
            Change::Release => edit.release()?,
            Change::Suspend => edit.set_suspended(true)?,
            Change::Resume => edit.set_suspended(false)?,
            Change::Cancel { graceful } => edit.cancel(graceful),
            Change::CancelStep(step) => edit.cancel_step(step)?,
            Change::Signal { signal, target } => edit.signal(signal, target)?,
        }
        let (mut after, notices) = (edit.live.job.clone(), edit.notices);
        if after.state() == JobState::Pending {
            self.needs_pass = true;
            if matches!(request.change, Change::Cancel { .. }) {
                after = self
                    .retire(id, Verdict::without_exit(Cause::Cancelled, ""), now.wall, now)
                    .unwrap_or(after);
            }
        }
        let [before, after] = [before, after].map(Packed::into_inner);
        Ok(Changed { before, after, at: now.wall, unconfirmed: HostList::default(), notices })
    }
}

impl Edit<'_> {
    fn change_limit(&mut self, change: LimitChange, force: bool) -> Result<(), Refusal> {
        self.require(&[JobState::Pending, JobState::Running, JobState::Suspended])?;
        let job = &self.live.job;
        let (from, to) = (job.limit(), new_limit(job, change, self.now)?);
        if to > from && !self.is_admin {
            return Err(Refusal::Forbidden(format!(
                "only an admin may raise a time limit (job {}'s is {from})",
                job.id
            )));
        }
        // As on Slurm, an admin may take a running job past its partition's limit.
        let most = self.nodes.max_time(&job.spec);
        if let Some(most) = most.filter(|most| job.run().is_none() && to > *most) {
            return Err(Refusal::Invalid(format!(
                "a time limit of {to} is over partition {}'s MaxTime of {most}",
                job.partition()
            )));
        }
        if to > from && !force {
            let end = |limit: Limit| {
                limit
                    .duration()
                    .and_then(|end| job.wall_time(end, self.now.wall))
                    .unwrap_or(Timestamp::MAX)
            };
            check_extension(self.nodes, job, end(from), self.patience.killed_by(end(to)))?;
        }
        self.live.job.running_mut().into_iter().for_each(|run| run.full_limit = None);
        self.live.job.terms.limit = to;
        self.live.revise(self.journal);
        self.record(EventKind::LimitChanged { by: self.by, from, to });
        Ok(())
    }

    fn hold(&mut self) -> Result<(), Refusal> {
        self.require(&[JobState::Pending])?;
        let job = &mut self.live.job;
        let by_admin =
            self.by != job.owner.uid || job.phase == Phase::Pending { hold: Some(Hold::Admin) };
        job.phase = Phase::Pending { hold: Some(if by_admin { Hold::Admin } else { Hold::User }) };
        self.record(EventKind::Held { by: self.by });
        Ok(())
    }

    fn release(&mut self) -> Result<(), Refusal> {
        match self.live.job.phase {
            Phase::Pending { hold: Some(Hold::Admin) } if !self.is_admin => {
                return Err(Refusal::Forbidden(format!(
                    "an admin holds job {}, and only an admin may release it",
                    self.id()
                )));
            }
            Phase::Pending { hold: Some(_) } => {
                self.live.job.phase = Phase::Pending { hold: None };
                self.record(EventKind::Released { by: self.by });
            }
            _ => self.notices.push(format!("job {} is not held", self.id())),
        }
        Ok(())
    }

    fn set_suspended(&mut self, suspended: bool) -> Result<(), Refusal> {
        if !self.is_admin {
            return Err(Refusal::Forbidden("only an admin may suspend or resume a job".to_owned()));
        }
        self.require(&[if suspended { JobState::Running } else { JobState::Suspended }])?;
        if self.live.job.terms.cut.is_some() {
            return Err(Refusal::TooLate(format!("too late: job {} is being ended", self.id())));
        }
        self.live.set_suspended(suspended, self.now);
        self.live.revise(self.journal);
        self.record(if suspended {
            EventKind::Suspended { by: self.by }
        } else {
            EventKind::Resumed { by: self.by }
        });
        Ok(())
    }

    /// It is accepted even once the end has begun, which is when a SIGTERM handler asks.
    fn requeue(&mut self, hold: bool) -> Result<(), Refusal> {
        let job = &self.live.job;
        check_requeue(job)?;
        match job.run().map(|run| run.sequel) {
            None => return Err(Refusal::WrongState(format!("job {} is already pending", job.id))),
            Some(Sequel::Cancelled) => self.notices.push(no_effect(job)),
            Some(_) => {
                self.live.decide(if hold { Sequel::RequeueHeld } else { Sequel::Requeue });
                self.record(EventKind::RequeueAsked { by: self.by });
                self.live.end_job_now(Cause::Requeued, self.journal, self.now);
            }
        }
        Ok(())
    }

    fn cancel(&mut self, graceful: bool) {
        let is_ending = self.live.job.state() == JobState::Completing;
        if is_ending && self.live.job.run().is_some_and(|run| run.sequel == Sequel::Cancelled) {
            return;
        }
        self.live.decide(Sequel::Cancelled);
        self.record(EventKind::Cancelled { by: self.by, graceful });
        match self.live.longest_lead().filter(|_| graceful) {
            _ if is_ending || self.live.job.run().is_none() => {}
            Some(lead) => self.live.cut_short(Cause::Cancelled, lead, self.journal, self.now),
            None => {
                if graceful {
                    self.notices.push(format!(
                        "job {} has no warning to wait for, so it ends now",
                        self.id()
                    ));
                }
                let away = self.disconnected(|_| true);
                if !away.0.is_empty() {
                    self.notices.push(format!(
                        "job {} will end on {away} when that connects again",
                        self.id()
                    ));
                }
                self.live.end_job_now(Cause::Cancelled, self.journal, self.now);
            }
        }
    }

    fn cancel_step(&mut self, id: StepId) -> Result<(), Refusal> {
        if self.step(id)?.role.is_primary() {
            self.cancel(false);
        } else {
            self.live.end_step(id, Cause::Cancelled, self.journal);
        }
        Ok(())
    }

    fn signal(&mut self, signal: SignalNumber, target: SignalTarget) -> Result<(), Refusal> {
        let id = self.id();
        self.require(&[JobState::Running, JobState::Suspended, JobState::Completing])?;
        // Its processes would run on with its clock stopped.
        if signal == SignalNumber::CONT && self.live.job.state() == JobState::Suspended {
            return Err(Refusal::WrongState(format!(
                "job {id} is suspended (`ccontrol resume` continues it)"
            )));
        }
        match target {
            SignalTarget::Step(step) => drop(self.step(step)?),
            SignalTarget::Batch if !self.live.job.spec.is_batch() => {
                return Err(Refusal::Invalid(format!("job {id} has no batch script")));
            }
            _ => {}
        }
        let is_target = |step: &Step| match target {
            SignalTarget::Steps => matches!(step.role, Role::PrimaryCrun | Role::Common),
            SignalTarget::Batch => step.role == Role::Batch,
            SignalTarget::Full => true,
            SignalTarget::Step(chosen) => step.key.step == chosen,
        };
        let away = self.disconnected(is_target);
        if !away.0.is_empty() {
            return Err(Refusal::WrongState(format!(
                "cannot signal job {id} while {away} is not connected"
            )));
        }
        let mut sent = false;
        for (step, part) in
            self.live.parts().filter(|(step, part)| is_target(step) && part.boot.is_some())
        {
            let action = Action::Signal { signal, tasks_only: target == SignalTarget::Batch };
            self.journal.order(&part.share.node, step.key, action);
            sent = true;
        }
        if sent {
            self.record(EventKind::Signalled { by: self.by, signal });
        } else {
            self.notices.push(format!(
                "job {id} has no step to send {signal} to (--batch or --full reaches its script)"
            ));
        }
        Ok(())
    }

    fn disconnected(&self, among: impl Fn(&Step) -> bool) -> HostList {
        let parts = self.live.parts().filter(|(step, part)| {
            among(step) && part.boot.is_some() && part.progress.verdict().is_none()
        });
        let nodes =
            parts.map(|(_, part)| &part.share.node).filter(|node| self.nodes.boot(node).is_none());
        nodes.cloned().collect::<std::collections::BTreeSet<_>>().into_iter().collect()
    }

    fn step(&self, id: StepId) -> Result<&Step, Refusal> {
        let missing = || Refusal::NotFound(format!("step {}.{id} is not running", self.id()));
        self.live.steps.get(&id).map(|step| &**step).ok_or_else(missing)
    }

    fn require(&self, states: &[JobState]) -> Result<(), Refusal> {
        let id = self.id();
        match self.live.job.state() {
            state if states.contains(&state) => Ok(()),
            JobState::Completing => {
                Err(Refusal::TooLate(format!("too late: job {id} has begun to end")))
            }
            state => Err(Refusal::WrongState(format!("job {id} is {state}, not {}", states[0]))),
        }
    }

    fn record(&mut self, kind: EventKind) {
        self.journal.record(&self.live.job, self.now.wall, kind);
    }

    fn id(&self) -> JobId {
        self.live.job.id
    }
}

impl Live {
    /// Brings the end forward to `grace` from now, resuming the job if it is suspended.
    pub(super) fn cut_short(
        &mut self,
        cause: Cause,
        grace: Duration,
        journal: &mut Journal,
        now: Now,
    ) {
        self.set_suspended(false, now);
        let elapsed = self.job.elapsed(now.wall);
        self.job.terms.cut_short(cause, grace, elapsed);
        self.revise(journal);
    }

    /// Among the job's warnings and its steps' own.
    pub(super) fn longest_lead(&self) -> Option<Duration> {
        let own = self.steps.values().flat_map(|step| &step.spec.signals);
        self.job.spec.signals.iter().chain(own).map(|spec| spec.lead.duration()).max()
    }

    fn set_suspended(&mut self, suspended: bool, now: Now) {
        let clock = ClockReading { elapsed: self.job.elapsed(now.wall), at: now.wall };
        self.job.terms.suspended = suspended;
        if let Some(run) = self.job.running_mut() {
            run.clock = clock;
            run.ever_suspended |= suspended;
        }
    }
}

fn new_limit(job: &Job, change: LimitChange, now: Now) -> Result<Limit, Refusal> {
    let (id, limit) = (job.id, job.limit());
    let seconds: i64 = match (change, limit) {
        (LimitChange::Set(limit), _) => return Ok(limit),
        (LimitChange::Extend(by), Limit::Seconds(limit)) => i64::from(limit) + i64::from(by),
        (LimitChange::Shorten(by), Limit::Seconds(seconds)) if by >= seconds => {
            return Err(Refusal::Invalid(format!(
                "cannot take {} from job {id}'s time limit of {limit}",
                Limit::Seconds(by)
            )));
        }
        (LimitChange::Shorten(by), Limit::Seconds(limit)) => (limit - by).into(),
        (LimitChange::Extend(_) | LimitChange::Shorten(_), Limit::Unlimited) => {
            return Err(Refusal::Invalid(format!(
                "job {id} has no time limit to add to or take from"
            )));
        }
        (LimitChange::EndAt(_), _) if job.run().is_none() => {
            return Err(Refusal::WrongState(format!(
                "job {id} has not started, so set its TimeLimit instead"
            )));
        }
        // Limits are whole seconds, and the job is not ended before the time that was asked for.
        (LimitChange::EndAt(end), _) => match Duration::try_from(end.duration_since(now.wall)) {
            Ok(left) => (job.elapsed(now.wall) + left).as_secs_f64().ceil().max(1.0) as i64,
            Err(_) => return Err(Refusal::Invalid("that EndTime has passed".to_owned())),
        },
    };
    let too_long =
        |_| Refusal::Invalid("that time limit is too long (the most is 136 years)".to_owned());
    seconds.try_into().map(Limit::Seconds).map_err(too_long)
}
