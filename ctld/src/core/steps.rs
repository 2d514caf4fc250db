//! Makes steps: a job's primary step when the job starts, and the others as crun asks for them.

use std::sync::Arc;
use std::time::Duration;

use crane_model::{
    Accepted, ClockReading, EventKind, Job, JobId, JobState, Limit, Part, PayloadRef, Phase,
    Progress, Refusal, Role, Run, Sequel, Share, Step, StepId, StepSpec, Warning, bounds,
};

use super::admission::check_signals;
use super::journal::Journal;
use super::step_layout::{Leftovers, admit_step};
use super::{Caller, Cluster, Live, Now, find};

impl Cluster {
    pub(super) fn start(
        &mut self,
        id: JobId,
        partition: String,
        shares: Vec<Share>,
        limit: Limit,
        now: Now,
    ) {
        self.set_ticket(id, None);
        let killed_by = self.killed_by(limit.after(now.wall));
        let Some(live) = self.jobs.get_mut(&id) else { return };
        let Live { job, steps, gone_by, .. } = &mut **live;
        self.census.count(job, false);

        let (role, name, layout) = match shares.first() {
            Some(first) if job.spec.is_batch() => {
                (Role::Batch, "batch".into(), vec![Share { tasks: 1, ..first.clone() }])
            }
            Some(first) if job.spec.is_allocation() => {
                (Role::Allocation, "extern".into(), vec![Share { tasks: 0, ..first.clone() }])
            }
            _ => (Role::PrimaryCrun, job.spec.name.clone(), shares.clone()),
        };
        let spec = StepSpec {
            name,
            shape: job.spec.shape,
            gres: job.spec.gres.clone(),
            program: job.spec.program.clone(),
            ..StepSpec::default()
        };
        let mut step = new_step(job, job.primary_step(), role, spec, job.payload, now);
        step.parts = layout.into_iter().map(new_part).collect();

        let settings = &self.config.node_settings;
        let [prologs, epilogs] = [&settings.prolog, &settings.epilog].map(|hook| {
            hook.iter().flat_map(|_| &shares).map(|share| share.node.clone()).collect()
        });
        job.phase = Phase::Running(Box::new(Run {
            started_at: now.wall,
            shares,
            clock: ClockReading { elapsed: Duration::ZERO, at: now.wall },
            ever_suspended: false,
            warnings: job.spec.signals.iter().map(|spec| Warning::new(*spec, false)).collect(),
            next_step: u32::from(role == Role::PrimaryCrun),
            ending: None,
            verdict: None,
            used: None,
            partition,
            sequel: Sequel::Undecided,
            prologs,
            epilogs,
            fault: String::new(),
            full_limit: Some(job.limit()).filter(|full| *full != limit),
        }));
        if std::mem::replace(&mut job.terms.limit, limit) != limit {
            self.journal.record(job, now.wall, EventKind::LimitFitted { to: limit });
        }
        *gone_by = killed_by;
        self.nodes.allocate(job, killed_by);
        self.census.count(job, true);
        self.journal.usage_changed(Arc::make_mut(&mut self.fair_share).started(job, now.wall));
        self.journal.stirred.extend(self.census.dependents(job));
        self.journal.record(job, now.wall, EventKind::Started { nodes: job.nodes() });
        self.journal.step_changed(step.key);
        steps.insert(step.key.step, step.into());
    }

    pub(crate) fn submit_step(
        &mut self,
        caller: Caller,
        (id, run): (JobId, Option<u32>),
        mut spec: StepSpec,
        payload: PayloadRef,
        now: Now,
    ) -> Result<Accepted, Refusal> {
        let live = find(&mut self.jobs, self.last_job, id)?;
        let job = &mut live.job;
        if caller.user.uid != job.owner.uid {
            return Err(Refusal::Forbidden(format!("job {id} belongs to another user")));
        }
        self.membership.check_reach(caller, job)?;
        match job.state() {
            _ if run.is_some_and(|run| run != job.restarts) => {
                return Err(Refusal::TooLate(format!("too late: that run of job {id} has ended")));
            }
            JobState::Running | JobState::Suspended => {}
            JobState::Pending => {
                return Err(Refusal::WrongState(format!("job {id} has not started")));
            }
            _ => return Err(Refusal::TooLate(format!("too late: job {id} is ending"))),
        }
        if matches!(spec.program.io, crane_model::Io::Files(_)) {
            return Err(Refusal::Invalid("a step needs a crun to take its output".to_owned()));
        }
        let counted =
            bounds::STEPS.check(format_args!("with this one, job {id}"), live.steps.len() + 1);
        counted.map_err(|why| Refusal::WrongState(why.0))?;
        check_signals(&mut spec.signals, false)?;
        let mut notices = admit_step(job, &mut spec)?;

        let number = job.running_mut().map_or(0, |run| {
            run.next_step += 1;
            run.next_step - 1
        });
        let step = new_step(job, StepId::Numbered(number), Role::Common, spec, payload, now);
        let key = step.key;
        self.journal.job_changed(id);
        self.journal.step_changed(key);
        live.steps.insert(key.step, step.into());
        live.retire_finished_steps(&mut self.journal, now);
        live.start_waiting_steps(&mut self.journal, now);

        if live.job.state() == JobState::Suspended {
            notices.push(format!("step {key} waits, because job {id} is suspended"));
        } else if live.steps[&key.step].parts.is_empty() {
            let holders: Vec<String> =
                live.cpu_holders().take(8).map(|step| step.key.to_string()).collect();
            let wants_devices = !live.steps[&key.step].spec.gres.is_unstated();
            let what = if wants_devices { "CPUs or devices" } else { "CPUs" };
            notices.push(format!(
                "step {key} waits for {what} held by {} (--overlap would share them)",
                holders.join(", ")
            ));
        }
        Ok(Accepted { step: key, notices })
    }
}

impl Live {
    /// Gives CPUs and devices to each waiting step that now fits, oldest first.
    pub(super) fn start_waiting_steps(&mut self, journal: &mut Journal, now: Now) {
        if self.job.state() != JobState::Running
            || self.steps.values().all(|step| !step.parts.is_empty())
        {
            return;
        }
        let mut left = Leftovers::all_of(&self.job);
        self.cpu_holders().for_each(|step| left.remove(step));

        let mut started = false;
        for step in
            self.steps.values_mut().filter(|step| step.parts.is_empty() && step.ending.is_none())
        {
            if let Some(layout) = left.lay_out(&step.spec) {
                step.parts = layout.into_iter().map(new_part).collect();
                step.started_at = now.wall;
                journal.step_changed(step.key);
                started = true;
                if !step.spec.overlap {
                    left.remove(step);
                }
            }
        }
        if started {
            self.confirm_clock_if_it_matters(journal, now);
        }
    }

    fn cpu_holders(&self) -> impl Iterator<Item = &Step> {
        self.steps.values().map(|step| &**step).filter(|step| step.holds_cpus())
    }
}

fn new_step(
    job: &Job,
    id: StepId,
    role: Role,
    spec: StepSpec,
    payload: PayloadRef,
    now: Now,
) -> Step {
    Step {
        key: job.step_key(id),
        role,
        warnings: spec.signals.iter().map(|spec| Warning::new(*spec, true)).collect(),
        spec,
        payload,
        started_at: now.wall,
        origin: job.elapsed(now.wall),
        parts: Vec::new(),
        ending: None,
        outcome: None,
    }
}

fn new_part(share: Share) -> Part {
    Part { share, boot: None, revision: None, deliveries: 0, progress: Progress::Running }
}
