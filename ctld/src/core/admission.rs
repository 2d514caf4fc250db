//! Accepts a job, or refuses one that could never run and says why.

use std::collections::BTreeSet;

use crane_model::{
    Accepted, ArrayPart, Audience, EventKind, Hold, HostList, Job, JobId, JobSpec, Limit,
    LocalTime, MailTypes, MemoryRequest, NodeName, PayloadRef, Phase, Refusal, RequeuePolicy,
    Shape, SignalSpec, Span, Terms, Warning,
};

use super::device_limits::{self, tidy_gres};
use super::eligibility::last_start;
use super::fit::Fit;
use super::nodes::Node;
use super::placement::Demand;
use super::{Caller, Cluster, Now};

impl Cluster {
    /// `stored` is the last run of each job that the dependency names, as the store has it.
    pub(crate) fn submit_job(
        &mut self,
        caller: Caller,
        mut spec: JobSpec,
        payload: PayloadRef,
        stored: Vec<Job>,
        now: Now,
    ) -> Result<Accepted, Refusal> {
        tidy_gres(&mut spec.gres, &mut spec.shape, spec.memory)?;
        let mut notices = tidy_layout(&mut spec.shape, &mut spec.required_nodes);
        let is_batch = spec.is_batch();
        check_signals(&mut spec.signals, is_batch)?;
        let owner = caller.user;
        self.check_rights(caller, &spec)?;
        self.check_wants(&spec)?;
        notices.extend(self.check_mail(&mut spec)?);
        if spec.tmp_disk.0 > 0 && self.config.nodes.iter().all(|node| node.tmp_disk.0 == 0) {
            spec.tmp_disk.0 = 0;
            notices.push("--tmp cannot be checked, as no node states its TmpDisk".to_owned());
        }
        let limit = self.choose_partitions(&mut spec, &mut notices, now)?;
        let ended =
            if spec.dependency.conditions.is_empty() { Vec::new() } else { self.ended(stored) };
        self.check_dependency(&mut spec.dependency, &ended)?;

        let (id, terms) = (JobId(self.last_job + 1), Terms::new(limit));
        let job = Job {
            id,
            restarts: 0,
            owner,
            submitted_at: now.wall,
            queued_at: None,
            mailed: MailTypes::NONE,
            array: spec
                .array
                .as_ref()
                .map(|array| ArrayPart { job: id, tasks: array.tasks.clone() }),
            phase: Phase::Pending { hold: spec.hold.then_some(Hold::User) },
            spec,
            payload,
            terms,
        };
        self.check_submit_limit(owner.uid, job.count())?;
        if let Some(deadline) =
            job.spec.deadline.filter(|_| last_start(&job) <= job.spec.begin.max(Some(now.wall)))
        {
            let causes = [
                (limit != Limit::Unlimited).then(|| format!("its time limit of {limit}")),
                job.spec.begin.map(|_| "its --begin".to_owned()),
            ];
            let causes = causes.into_iter().flatten().collect::<Vec<_>>().join(" and ");
            let causes = if causes.is_empty() { causes } else { format!("with {causes}, ") };
            return Err(Refusal::Invalid(format!(
                "the job can never run: {causes}it could not end by its deadline, {} (see --deadline)",
                LocalTime(deadline)
            )));
        }
        // Such a job's limit may be set when it starts.
        if limit != Limit::Unlimited
            || (job.spec.deadline.is_none() && job.spec.reservation.is_empty())
        {
            notices.extend(
                job.spec
                    .signals
                    .iter()
                    .filter_map(|spec| Warning::new(*spec, false).notice(Span::of_job(&terms))),
            );
        }

        let step = job.step_key(job.primary_step());
        if job.spec.is_trial {
            notices.push(self.forecast(&job, now.wall));
            return Ok(Accepted { step, notices });
        }
        self.last_job = id.0;
        self.journal.record(&job, now.wall, EventKind::Submitted);
        self.add(job);
        ended.iter().for_each(|ended| self.tell_dependents(ended, Some(id)));
        Ok(Accepted { step, notices })
    }

    pub(super) fn check_submit_limit(&self, uid: u32, more: u32) -> Result<(), Refusal> {
        let has = self.census.of_user(uid).unfinished;
        match self.config.policy.max_submit_jobs_per_user {
            Some(most) if has + u64::from(more) > most.into() => Err(Refusal::WrongState(format!(
                "{more} more on top of your {has} unfinished would pass MaxSubmitJobsPerUser, which is {most}"
            ))),
            _ => Ok(()),
        }
    }

    fn check_rights(&self, caller: Caller, spec: &JobSpec) -> Result<(), Refusal> {
        let name = &spec.reservation;
        match self.nodes.reservation(name) {
            _ if caller.confined_to.is_some() => Err(Refusal::Forbidden(
                "root may submit no job from a compute node (use the controller's host)".to_owned(),
            )),
            None if !name.is_empty() => {
                Err(Refusal::Invalid(format!("--reservation: there is no reservation {name:?}")))
            }
            _ if self.is_shut_out(caller.user, spec) => Err(Refusal::Forbidden(format!(
                "reservation {name} is for other users or accounts"
            ))),
            _ if spec.nice < 0 && !self.is_admin(caller) => {
                Err(Refusal::Forbidden("only an admin may give a negative --nice".to_owned()))
            }
            _ => Ok(()),
        }
    }

    /// Checks what does not depend on the partition.
    fn check_wants(&self, spec: &JobSpec) -> Result<(), Refusal> {
        let invalid = |why: String| Err(Refusal::Invalid(why));
        for (index, licence) in spec.licences.iter().enumerate() {
            match self.nodes.licence(&licence.name).map(|pool| pool.total.cpus) {
                None => {
                    return invalid(format!("--licenses: there is no licence {:?}", licence.name));
                }
                Some(total) if total < licence.count => {
                    return invalid(format!(
                        "the job can never run: it needs {licence}, and there are {total} (see --licenses)"
                    ));
                }
                _ if spec.licences[..index].iter().any(|other| other.name == licence.name) => {
                    return invalid(format!("the licence {} is asked for twice", licence.name));
                }
                _ => {}
            }
        }
        if let Some(node) = spec.excluded_nodes.0.iter().find(|node| !self.knows(node)) {
            return invalid(format!("--exclude names {node}, and there is no such node"));
        }
        let excluded: BTreeSet<&NodeName> = spec.excluded_nodes.0.iter().collect();
        if let Some(node) = spec.required_nodes.0.iter().find(|node| excluded.contains(node)) {
            return invalid(format!("{node} is in both --nodelist and --exclude"));
        }
        let RequeuePolicy { never, on_timeout, on_exit_codes, .. } = &spec.requeue;
        if *never && (*on_timeout || !on_exit_codes.is_empty()) {
            return invalid("--requeue-on cannot go with --no-requeue".to_owned());
        }
        if spec.array.is_some() && !spec.is_batch() {
            return invalid("only a batch job can be an array".to_owned());
        }
        Ok(())
    }

    /// Keeps those of the job's partitions that could run it, and returns its limit.
    pub(super) fn choose_partitions(
        &self,
        spec: &mut JobSpec,
        notices: &mut Vec<String>,
        now: Now,
    ) -> Result<Limit, Refusal> {
        let mut ids = Vec::new();
        for name in spec
            .partitions()
            .map(str::trim)
            .map(|name| if name.is_empty() { &self.config.default_partition } else { name })
        {
            let id = self.nodes.partition_id(name).ok_or_else(|| {
                let known: Vec<&str> = self
                    .config
                    .partitions
                    .iter()
                    .map(|partition| partition.name.as_str())
                    .collect();
                Refusal::Invalid(format!(
                    "--partition: there is no partition {name:?} (try {})",
                    known.join(" or ")
                ))
            })?;
            ids.extend(Some(id).filter(|id| !ids.contains(id)));
        }
        let shortest_default = ids.iter().map(|id| self.nodes[*id].config.default_time).min();
        let limit = spec.limit.or(shortest_default).unwrap_or(Limit::Unlimited);

        let (mut kept, mut refusals) = (Vec::new(), Vec::new());
        for id in ids {
            match Fit::new(self, spec, limit, id).and_then(|fit| self.check_fit(&fit).map(|()| fit))
            {
                Ok(fit) => kept.push((
                    self.nodes[id].config.name.as_str(),
                    fit.limit_at(fit.reservation.map_or(now.wall, |own| own.start.max(now.wall))),
                )),
                Err(refusal) => refusals.push((&self.nodes[id].config.name, refusal)),
            }
        }
        let Some((_, fitted)) = kept.first() else { return Err(refusals.swap_remove(0).1) };
        if *fitted < limit && limit != Limit::Unlimited {
            notices.push(format!(
                "the time limit will be shortened to end with reservation {}",
                spec.reservation
            ));
        }
        notices.extend(
            refusals
                .iter()
                .map(|(name, refusal)| format!("partition {name} is left out: {refusal}")),
        );
        spec.partition = kept.iter().map(|(name, _)| *name).collect::<Vec<_>>().join(",");
        Ok(limit)
    }

    /// Whether the job would fit its partition if nothing else were running.
    pub(super) fn check_fit(&self, fit: &Fit<'_>) -> Result<(), Refusal> {
        match fit.place(fit.partition.members.iter().copied(), |id| self.nodes[id].pool.total) {
            Some(_) => Ok(()),
            None => {
                Err(Refusal::Invalid(format!("the job can never run: {}", self.shortfall(fit))))
            }
        }
    }

    fn shortfall(&self, fit: &Fit<'_>) -> String {
        let Demand { nodes: count, tasks, task_cpus, .. } = fit.demand;
        let name = &fit.partition.config.name;
        let members: Vec<&Node> = fit
            .partition
            .members
            .iter()
            .filter(|id| fit.may_use(**id))
            .map(|id| &self.nodes[*id])
            .collect();
        let narrowing = [
            fit.spec.constraint.as_ref().map(|constraint| format!("--constraint={constraint}")),
            (fit.spec.tmp_disk.0 > 0).then(|| format!("--tmp={}", fit.spec.tmp_disk)),
            (!fit.spec.excluded_nodes.0.is_empty()).then(|| "--exclude".to_owned()),
            fit.reservation.map(|own| format!("--reservation={}", own.name)),
        ];
        let narrowing: Vec<String> = narrowing.into_iter().flatten().collect();
        let partition = if narrowing.is_empty() {
            format!("partition {name}")
        } else {
            format!("partition {name}, with {},", narrowing.join(" and "))
        };
        let within = partition.trim_end_matches(',');

        let shape = fit.spec.shape;
        let see = |options: &[(&str, Option<u32>)]| {
            let given: Vec<&str> = options
                .iter()
                .filter(|(_, value)| value.is_some())
                .map(|(name, _)| *name)
                .collect();
            if given.is_empty() { String::new() } else { format!(" (see {})", given.join(" and ")) }
        };
        let for_nodes = [("--nodes", shape.nodes), ("--ntasks-per-node", shape.tasks_per_node)];
        let for_cpus = [
            ("--cpus-per-task", shape.cpus_per_task),
            for_nodes[1],
            ("--ntasks", shape.tasks),
            ("--mincpus", shape.least_cpus),
            ("--cpus-per-gpu", fit.spec.gres.cpus_per_gpu),
        ];
        let for_memory = match fit.spec.memory {
            MemoryRequest::PerNode(_) => " (see --mem)",
            MemoryRequest::PerCpu(_) => " (see --mem-per-cpu)",
            MemoryRequest::PerGpu(_) => " (see --mem-per-gpu)",
            MemoryRequest::Unstated | MemoryRequest::WholeNode => "",
        };

        let is_unusable = |node: &&NodeName| self.nodes.id(node).is_some_and(|id| !fit.may_use(id));
        if let Some(node) = fit.spec.required_nodes.0.iter().find(is_unusable) {
            return format!("--nodelist names {node}, which is not in {within}");
        }
        if let Some(constraint) = &fit.spec.constraint
            && !self.config.nodes.iter().any(|node| constraint.admits(&node.features))
        {
            return format!("no node meets --constraint={constraint}");
        }
        if count.unwrap_or(1) as usize > members.len() {
            let count = count
                .filter(|count| *count > 1)
                .map_or("a node".to_owned(), |count| format!("{count} nodes"));
            return format!(
                "it needs {count}, and {partition} has {}{}",
                members.len(),
                see(&for_nodes)
            );
        }
        let devices: Vec<_> = members.iter().map(|node| &node.all.devices[..]).collect();
        if let Some(why) = device_limits::shortfall(&fit.spec.gres, shape, &devices, &partition) {
            return why;
        }
        let widest = fit.spec.shape.most_nodes.filter(|_| fit.spec.shape.tasks.is_some());
        let widest = widest.map(|most| most.min(members.len() as u32)).max(count);
        let busiest = widest.map_or(1, |count| tasks.div_ceil(count.max(1)));
        let (need, most) = (
            members.first().map_or(0, |node| fit.appetite(node).needs(busiest).cpus),
            members.iter().map(|node| node.pool.total.cpus).max().unwrap_or(0),
        );
        if need > most {
            return format!(
                "it needs {need} CPUs on one node, and the most in {partition} is {most}{}",
                see(&for_cpus)
            );
        }
        let largest = members.iter().max_by_key(|node| node.pool.total.memory);
        let memory =
            largest.map(|node| (fit.appetite(node).needs(busiest).memory, node.pool.total.memory));
        if let Some((need, most)) = memory.filter(|(need, most)| need > most) {
            return format!(
                "it needs {need} of memory on one node, and the most in {partition} is {most}{for_memory}"
            );
        }
        let (need, cpus) = (
            u64::from(tasks) * u64::from(task_cpus),
            members.iter().map(|node| u64::from(node.pool.total.cpus)).sum(),
        );
        if need > cpus {
            return format!("it needs {need} CPUs, and {partition} has {cpus}{}", see(&for_cpus));
        }
        let devices = if fit.spec.gres.is_unstated() { "" } else { "devices, " };
        format!(
            "the nodes that it may use, or names, do not have the {devices}CPUs and memory for its {tasks} tasks in {within}"
        )
    }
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
