//! Accepts a job, or refuses one that could never run and says why.

use crane_model::{
    Accepted, Audience, EventKind, Hold, HostList, Job, JobId, JobSpec, Limit, PayloadRef, Phase,
    Refusal, Shape, SignalSpec, Span, Terms, User, Warning,
};

use super::nodes::{Node, Partition};
use super::placement::Demand;
use super::schedule::Fit;
use super::{Cluster, Live, Now};

const MOST_SIGNALS: usize = 64;

impl Cluster {
    pub(crate) fn submit_job(
        &mut self,
        owner: User,
        mut spec: JobSpec,
        payload: PayloadRef,
        now: Now,
    ) -> Result<Accepted, Refusal> {
        if spec.partition.is_empty() {
            spec.partition.clone_from(&self.config.default_partition);
        }
        let mut notices = tidy_layout(&mut spec.shape, &mut spec.required_nodes);
        let is_batch = spec.is_batch();
        check_signals(&mut spec.signals, is_batch)?;
        let partition = self.check_fit(&spec)?;
        let limit = spec.limit.unwrap_or(partition.config.default_time);
        check_limit(limit, partition)?;

        let terms = Terms::new(limit);
        notices.extend(
            spec.signals
                .iter()
                .filter_map(|spec| Warning::new(*spec, false).notice(Span::of_job(&terms))),
        );
        self.last_job += 1;
        let job = Job {
            id: JobId(self.last_job),
            restarts: 0,
            owner,
            submitted_at: now.wall,
            phase: Phase::Pending { hold: spec.hold.then_some(Hold::User) },
            spec,
            payload,
            terms,
        };
        let step = job.step_key(job.primary_step());
        self.journal.record(&job, now.wall, EventKind::Submitted);
        self.queue.add(&job);
        self.jobs.insert(job.id, Live::new(job));
        Ok(Accepted { step, notices })
    }

    /// The job's partition, if the job would fit there when nothing else is running.
    pub(super) fn check_fit(&self, spec: &JobSpec) -> Result<&Partition, Refusal> {
        let name = &spec.partition;
        let partition = self.nodes.partition(name).ok_or_else(|| {
            let known: Vec<&str> =
                self.config.partitions.iter().map(|partition| partition.name.as_str()).collect();
            Refusal::Invalid(format!("there is no partition {name:?} (try {})", known.join(" or ")))
        })?;
        let fit = Fit::new(spec, partition, &self.nodes)?;
        match fit.place(&partition.members, |node| node.total) {
            Some(_) => Ok(partition),
            None => Err(Refusal::Invalid(format!(
                "the job can never run: {}",
                self.shortfall(&fit, partition)
            ))),
        }
    }

    fn shortfall(&self, fit: &Fit<'_>, partition: &Partition) -> String {
        let Demand { nodes: count, tasks, task_cpus, .. } = fit.demand;
        let name = &partition.config.name;
        let members = || partition.members.iter().map(|id| &self.nodes[*id]);
        if let Some(count) = count.filter(|count| *count as usize > members().len()) {
            return format!("it needs {count} nodes, and partition {name} has {}", members().len());
        }
        let busiest = count.map_or(1, |count| tasks.div_ceil(count));
        let need = |node: &Node| fit.appetite(node).of(busiest);
        if let Some(node) = members()
            .max_by_key(|node| node.total.cpus)
            .filter(|node| need(node).cpus > node.total.cpus)
        {
            let (need, most) = (need(node).cpus, node.total.cpus);
            return format!(
                "it needs {need} CPUs on one node, and the most in partition {name} is {most}"
            );
        }
        if let Some(node) = members()
            .max_by_key(|node| node.total.memory)
            .filter(|node| need(node).memory > node.total.memory)
        {
            let (need, most) = (need(node).memory, node.total.memory);
            return format!(
                "it needs {need} of memory on one node, and the most in partition {name} is {most}"
            );
        }
        let (need, cpus) = (
            u64::from(tasks) * u64::from(task_cpus),
            members().map(|node| u64::from(node.total.cpus)).sum(),
        );
        if need > cpus {
            return format!("it needs {need} CPUs, and partition {name} has {cpus}");
        }
        format!(
            "too few of the nodes that it may use in partition {name} have the CPUs and memory for its {tasks} tasks"
        )
    }
}

pub(super) fn check_limit(limit: Limit, partition: &Partition) -> Result<(), Refusal> {
    let (name, most) = (&partition.config.name, partition.config.max_time);
    if limit > most {
        return Err(Refusal::Invalid(format!(
            "a time limit of {limit} is over partition {name}'s MaxTime of {most}"
        )));
    }
    Ok(())
}

/// Mends what Slurm mends, and returns the notices for it.
pub(super) fn tidy_layout(shape: &mut Shape, required: &mut HostList) -> Vec<String> {
    required.0.sort();
    required.0.dedup();
    match (shape.nodes, shape.tasks) {
        (Some(nodes), Some(tasks)) if tasks < nodes => {
            shape.nodes = Some(tasks);
            vec![format!("--ntasks={tasks} cannot use --nodes={nodes}, so --nodes is now {tasks}")]
        }
        _ => Vec::new(),
    }
}

/// Also drops exact repeats, so that each warning is sent once.
pub(super) fn check_signals(
    signals: &mut Vec<SignalSpec>,
    has_script: bool,
) -> Result<(), Refusal> {
    if signals.len() > MOST_SIGNALS {
        return Err(Refusal::Invalid(format!(
            "there are {} warnings, and the most is {MOST_SIGNALS}",
            signals.len()
        )));
    }
    if let Some(spec) = signals.iter().find(|spec| spec.audience == Audience::Batch && !has_script)
    {
        return Err(Refusal::Invalid(format!(
            "--signal={spec}: B is for a batch script, and there is none (drop B, or try T)"
        )));
    }
    for spec in std::mem::take(signals) {
        if !signals.contains(&spec) {
            signals.push(spec);
        }
    }
    Ok(())
}
