//! Makes steps: a job's primary step when the job starts, and the others as crun asks for them.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use crane_model::{
    Accepted, ClockReading, EventKind, Job, JobId, JobState, Limit, Memory, NodeName, Part,
    PayloadRef, Phase, Progress, Refusal, Resources, Role, Run, Sequel, Shape, Share, Step, StepId,
    StepSpec, Warning,
};

use super::admission::{check_signals, tidy_layout};
use super::journal::Journal;
use super::placement::Demand;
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
        let Some(Live { job, steps, gone_by, .. }) = self.jobs.get_mut(&id) else { return };
        self.census.set(job, false);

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

        job.phase = Phase::Running(Box::new(Run {
            started_at: now.wall,
            shares,
            clock: ClockReading { elapsed: Duration::ZERO, at: now.wall },
            ever_suspended: false,
            warnings: job.spec.signals.iter().map(|spec| Warning::new(*spec, false)).collect(),
            next_step: u32::from(role == Role::PrimaryCrun),
            ending: None,
            verdict: None,
            partition,
            sequel: Sequel::Undecided,
            full_limit: Some(job.limit()).filter(|full| *full != limit),
        }));
        if std::mem::replace(&mut job.terms.limit, limit) != limit {
            self.journal.record(job, now.wall, EventKind::LimitFitted { to: limit });
        }
        *gone_by = killed_by;
        self.nodes.allocate(job, killed_by);
        self.census.set(job, true);
        self.journal.usage_changed(Arc::make_mut(&mut self.fair_share).started(job, now.wall));
        self.journal.stirred.extend(self.census.dependents(job));
        self.journal.record(job, now.wall, EventKind::Started { nodes: job.nodes() });
        self.journal.step_changed(step.key);
        steps.insert(step.key.step, step);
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
        if !matches!(spec.program.io, crane_model::Io::Crun(_)) {
            return Err(Refusal::Invalid("a step needs a crun to take its output".to_owned()));
        }
        check_signals(&mut spec.signals, false)?;
        let mut notices = tidy_layout(&mut spec.shape, &mut spec.required_nodes);
        spec.shape = inherit_shape(job, &spec);
        check_step_fit(job, &spec)?;

        let number = job.running_mut().map_or(0, |run| {
            run.next_step += 1;
            run.next_step - 1
        });
        let step = new_step(job, StepId::Numbered(number), Role::Common, spec, payload, now);
        let key = step.key;
        self.journal.job_changed(id);
        self.journal.step_changed(key);
        live.steps.insert(key.step, step);
        live.retire_finished_steps(&mut self.journal, now);
        live.start_waiting_steps(&mut self.journal, now);

        if live.steps[&key.step].parts.is_empty() {
            let holders: Vec<String> =
                live.cpu_holders().take(8).map(|step| step.key.to_string()).collect();
            notices.push(format!(
                "step {key} waits for CPUs held by {} (--overlap would share them)",
                holders.join(", ")
            ));
        }
        Ok(Accepted { step: key, notices })
    }
}

impl Live {
    /// Gives CPUs to each waiting step that now fits, oldest first.
    pub(super) fn start_waiting_steps(&mut self, journal: &mut Journal, now: Now) {
        if self.job.state() != JobState::Running
            || self.steps.values().all(|step| !step.parts.is_empty())
        {
            return;
        }
        let mut taken: BTreeMap<NodeName, u32> = BTreeMap::new();
        let take = |taken: &mut BTreeMap<NodeName, u32>, step: &Step| {
            for part in step.parts.iter().filter(|part| part.progress.verdict().is_none()) {
                *taken.entry(part.share.node.clone()).or_default() += part.share.resources.cpus;
            }
        };
        self.cpu_holders().for_each(|step| take(&mut taken, step));

        let mut started = false;
        for step in
            self.steps.values_mut().filter(|step| step.parts.is_empty() && step.ending.is_none())
        {
            let in_use = |node: &NodeName| {
                taken.get(node).copied().filter(|_| !step.spec.overlap).unwrap_or(0)
            };
            if let Some(layout) = lay_out(&self.job, &step.spec, in_use) {
                step.parts = layout.into_iter().map(new_part).collect();
                step.started_at = now.wall;
                journal.step_changed(step.key);
                started = true;
                if !step.spec.overlap {
                    take(&mut taken, step);
                }
            }
        }
        if started {
            self.confirm_clock_if_it_matters(journal, now);
        }
    }

    /// The primary step holds none: it is the script, or it runs the cruns that ask.
    fn cpu_holders(&self) -> impl Iterator<Item = &Step> {
        self.steps.values().filter(|step| {
            step.role == Role::Common && !step.spec.overlap && !step.parts.is_empty()
        })
    }
}

/// A step that states no size has the job's. It always has the job's CPUs per task unless it says.
fn inherit_shape(job: &Job, spec: &StepSpec) -> Shape {
    let (asked, shares) = (spec.shape, job.shares());
    let usable =
        shares.iter().filter(|share| !spec.excluded_nodes.0.contains(&share.node)).count().max(1)
            as u32;
    let most = asked.most_nodes.map(|most| most.min(usable).min(asked.tasks.unwrap_or(u32::MAX)));
    let asked = Shape { nodes: asked.nodes.max(most), most_nodes: None, ..asked };
    let named = Some(spec.required_nodes.0.len() as u32).filter(|named| *named > 0);
    let mut shape =
        Shape { cpus_per_task: asked.cpus_per_task.or(job.spec.shape.cpus_per_task), ..asked };
    if asked.tasks.is_none() {
        let nodes = asked.nodes.or(named).unwrap_or(usable);
        shape.nodes = Some(nodes);
        if asked.tasks_per_node.is_none() && nodes as usize == shares.len() {
            let room = shares.iter().map(|share| {
                share.tasks.min(share.resources.cpus / shape.task_cpus().max(1)).max(1)
            });
            shape.tasks = Some(room.sum());
        } else {
            shape.tasks_per_node = asked.tasks_per_node.or(job.spec.shape.tasks_per_node);
        }
    }
    shape
}

fn check_step_fit(job: &Job, spec: &StepSpec) -> Result<(), Refusal> {
    let (id, nodes) = (job.id, job.nodes());
    if let Some(outside) = spec.required_nodes.0.iter().find(|node| !nodes.0.contains(node)) {
        return Err(Refusal::Invalid(format!("{outside} is not among job {id}'s nodes, {nodes}")));
    }
    let Demand { nodes: count, tasks, task_cpus, .. } =
        Demand::new(spec.shape, spec.required_nodes.0.len())?;
    if lay_out(job, spec, |_| 0).is_some() {
        return Ok(());
    }
    let cpus: Vec<String> = job
        .shares()
        .iter()
        .take(8)
        .map(|share| format!("{} on {}", share.resources.cpus, share.node))
        .collect();
    let spread = count.map(|count| format!(" and --nodes={count}")).unwrap_or_default();
    Err(Refusal::Invalid(format!(
        "the step can never run: --ntasks={tasks} with --cpus-per-task={task_cpus}{spread} does not fit job {id}'s CPUs ({})",
        cpus.join(", ")
    )))
}

/// Without a node count, the tasks spread over as many of the job's nodes as they can.
fn lay_out(job: &Job, spec: &StepSpec, in_use: impl Fn(&NodeName) -> u32) -> Option<Vec<Share>> {
    let (shares, required) = (job.shares(), &spec.required_nodes.0);
    let demand = Demand::new(spec.shape, required.len()).ok()?;
    let is_usable = |share: &Share| !spec.excluded_nodes.0.contains(&share.node);
    let offers = |named: bool| {
        let shares = shares
            .iter()
            .enumerate()
            .filter(move |(_, share)| required.contains(&share.node) == named && is_usable(share));
        shares.map(|(index, share)| {
            (index, share.resources.cpus.saturating_sub(in_use(&share.node)) / demand.task_cpus)
        })
    };
    let widest = if required.is_empty() {
        shares.iter().filter(|share| is_usable(share)).count()
    } else {
        required.len()
    };
    let wide = Demand { nodes: demand.nodes.or(Some(demand.tasks.min(widest as u32))), ..demand };
    let layout = wide
        .place(offers(true), offers(false))
        .or_else(|| demand.place(offers(true), offers(false)))?;
    let share = |(index, tasks): (usize, u32)| Share {
        node: shares[index].node.clone(),
        tasks,
        resources: Resources { cpus: tasks * demand.task_cpus, memory: Memory(0) },
        holding: Default::default(),
    };
    Some(layout.into_iter().map(share).collect())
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
