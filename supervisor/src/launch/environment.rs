//! A task's environment: the submitter's, with what Crane says of the job laid over it.

mod gpus;
mod slurm;

use std::collections::BTreeMap;
use std::ffi::{OsStr, OsString};

use crane_model::{
    HostList, JobFacts, MemoryRequest, Role, Share, environment_entries, join_environment,
};
use jiff::Timestamp;

use crate::launch::exec::Assignment;

const CRANE: &[&str] = &["CRANE_"];
const SLURM: &[&str] = &["SLURM_"];
const BOTH: &[&str] = &["CRANE_", "SLURM_"];
const BARE: &[&str] = &[""];

struct Variables(BTreeMap<OsString, OsString>);

impl Variables {
    /// All that holds on any host. calloc's command has no rank.
    fn of_step(assignment: &Assignment, rank: Option<u32>) -> Self {
        let step = &assignment.step;
        let submitted = environment_entries(&step.payload.environment);
        let mut variables =
            Self(submitted.map(|(name, value)| (name.into(), value.into())).collect());
        variables.put(BARE, &["PWD"], Some(&step.program.work_dir));
        describe_job(&mut variables, assignment);
        describe_array(&mut variables, &step.job);
        describe_task(&mut variables, assignment, rank);
        gpus::describe(&mut variables, assignment, rank);
        slurm::describe(&mut variables, assignment, rank);
        variables
    }

    /// `None` unsets the names, which the submitter may have inherited from another job.
    fn put(&mut self, prefixes: &[&str], names: &[&str], value: Option<impl Into<OsString>>) {
        let value = value.map(Into::into);
        for name in prefixes
            .iter()
            .flat_map(|prefix| names.iter().map(move |name| format!("{prefix}{name}")))
        {
            match &value {
                Some(value) => self.0.insert(name.into(), value.clone()),
                None => self.0.remove(OsStr::new(&name)),
            };
        }
    }

    fn show(&mut self, prefixes: &[&str], names: &[&str], value: Option<impl ToString>) {
        self.put(prefixes, names, value.map(|value| value.to_string()));
    }

    fn set(&mut self, prefixes: &[&str], names: &[&str], value: impl ToString) {
        self.show(prefixes, names, Some(value));
    }

    fn default_to(&mut self, name: &str, value: impl Into<OsString>) {
        self.0.entry(name.into()).or_insert_with(|| value.into());
    }
}

/// Call it in the task's own process.
pub(crate) fn of_task(assignment: &Assignment, rank: u32) -> BTreeMap<OsString, OsString> {
    let mut variables = Variables::of_step(assignment, Some(rank));
    describe_host(&mut variables, assignment);
    variables.0
}

/// For calloc's command, which runs on no node of the job.
pub(crate) fn of_allocation(assignment: &Assignment) -> OsString {
    let mut variables = Variables::of_step(assignment, None);
    variables.show(BARE, &["CRANE_JOB_STATUS", "CRANE_NODENAME", "SLURMD_NODENAME"], None::<&str>);
    join_environment(&variables.0)
}

fn describe_host(variables: &mut Variables, assignment: &Assignment) {
    let Assignment { options, account, dir, .. } = assignment;
    let mut path = options.commands.clone().into_os_string();
    path.push(":/usr/local/bin:/usr/bin:/bin");
    variables.default_to("PATH", path);
    variables.default_to("HOME", &account.home);
    variables.default_to("SHELL", &account.shell);
    variables.default_to("USER", &account.name);
    variables.default_to("LOGNAME", &account.name);
    variables.put(CRANE, &["CONF"], Some(&options.config));
    variables.set(CRANE, &["TRACE_FRAME"], format_args!("{:#}", assignment.frame));
    variables.put(CRANE, &["JOB_STATUS"], Some(dir.job_status()));
    variables.set(BARE, &["CRANE_NODENAME", "SLURMD_NODENAME"], &options.node);
}

fn describe_job(variables: &mut Variables, assignment: &Assignment) {
    let Assignment { key, account, step, .. } = assignment;
    let job = &step.job;
    let nodes = nodes(&job.shares);
    let left = step.terms.end().map(|end| end.saturating_sub(step.elapsed.unwrap_or_default()));
    let end = left.and_then(|left| Timestamp::now().checked_add(left).ok());
    let (per_node, per_cpu) = match job.memory {
        MemoryRequest::PerNode(memory) => (Some(memory.0), None),
        MemoryRequest::PerCpu(memory) => (None, Some(memory.0)),
        MemoryRequest::Unstated if step.role == Role::Batch => {
            let held = assignment.share().resources;
            (None, held.memory.0.checked_div(held.cpus.into()))
        }
        MemoryRequest::PerGpu(_) | MemoryRequest::Unstated | MemoryRequest::WholeNode => {
            (None, None)
        }
    };
    variables.set(BOTH, &["CLUSTER_NAME"], &job.cluster);
    variables.set(BOTH, &["JOB_ID"], key.job);
    variables.set(SLURM, &["JOBID"], key.job);
    variables.put(BOTH, &["JOB_NAME"], Some(&job.name));
    variables.set(BOTH, &["JOB_PARTITION"], &job.partition);
    variables.put(BOTH, &["JOB_ACCOUNT"], Some(&job.account).filter(|account| !account.is_empty()));
    variables.put(
        BOTH,
        &["JOB_RESERVATION"],
        Some(&job.reservation).filter(|name| !name.is_empty()),
    );
    variables.put(BOTH, &["JOB_QOS"], Some(&job.qos).filter(|qos| !qos.is_empty()));
    variables.set(BOTH, &["JOB_USER"], &account.name);
    variables.set(BOTH, &["JOB_UID"], account.uid);
    variables.set(BOTH, &["JOB_GID"], account.gid);
    variables.set(
        CRANE,
        &["JOB_NODELIST"],
        nodes.0.iter().map(|node| node.as_str()).collect::<Vec<_>>().join(";"),
    );
    variables.set(SLURM, &["JOB_NODELIST", "NODELIST"], &nodes);
    variables.set(BOTH, &["JOB_NUM_NODES"], job.shares.len());
    variables.set(
        BOTH,
        &["JOB_CPUS_PER_NODE"],
        counts(job.shares.iter().map(|share| share.resources.cpus)),
    );
    variables.show(BOTH, &["JOB_START_TIME"], job.started_at.map(Timestamp::as_second));
    variables.show(BOTH, &["JOB_END_TIME"], end.map(Timestamp::as_second));
    variables.set(CRANE, &["TIMELIMIT"], step.terms.limit);
    variables.set(CRANE, &["RESTART_COUNT"], key.run);
    variables.show(SLURM, &["RESTART_COUNT"], Some(key.run).filter(|run| *run > 0));
    variables.put(BOTH, &["SUBMIT_DIR"], Some(&job.submit_dir));
    variables.set(BOTH, &["SUBMIT_HOST"], &job.submit_host);
    variables.show(BOTH, &["NTASKS_PER_NODE"], job.shape.tasks_per_node);
    variables.show(BOTH, &["MEM_PER_NODE"], per_node);
    // A step keeps what its script was told of the default.
    if job.memory != MemoryRequest::Unstated || step.role != Role::Common {
        variables.show(BOTH, &["MEM_PER_CPU"], per_cpu);
    }
}

fn describe_array(variables: &mut Variables, job: &JobFacts) {
    let (task, tasks) = (job.array_task.as_ref(), job.array.as_ref().map(|array| &array.tasks));
    variables.show(BOTH, &["ARRAY_JOB_ID"], task.map(|part| part.job));
    variables.show(BOTH, &["ARRAY_TASK_ID"], task.map(|part| &part.tasks));
    variables.show(BOTH, &["ARRAY_TASK_COUNT"], tasks.map(|tasks| tasks.len()));
    variables.show(BOTH, &["ARRAY_TASK_MIN"], tasks.and_then(|tasks| tasks.first()));
    variables.show(BOTH, &["ARRAY_TASK_MAX"], tasks.and_then(|tasks| tasks.last()));
    variables.show(BOTH, &["ARRAY_TASK_STEP"], tasks.map(|tasks| tasks.step()));
}

fn describe_task(variables: &mut Variables, assignment: &Assignment, rank: Option<u32>) {
    let Assignment { key, step, .. } = assignment;
    let in_step = matches!(step.role, Role::PrimaryCrun | Role::Common);
    let shares = if in_step { &step.layout } else { &step.job.shares };
    let tasks: u32 = shares.iter().map(|share| share.tasks).sum();
    let tasks_per_node = counts(shares.iter().map(|share| share.tasks));
    // Frameworks take NTASKS in a script to mean that they were launched by srun.
    let tasks_stated = in_step || step.job.shape.tasks.or(step.job.shape.tasks_per_node).is_some();
    variables.show(CRANE, &["NTASKS"], Some(tasks));
    variables.show(SLURM, &["NTASKS", "NPROCS"], tasks_stated.then_some(tasks));
    variables.set(SLURM, &["NNODES"], shares.len());
    variables.set(BOTH, &["TASKS_PER_NODE"], &tasks_per_node);
    variables.set(CRANE, &["CPUS_PER_TASK"], step.cpus_per_task.unwrap_or(1));
    variables.show(SLURM, &["CPUS_PER_TASK"], step.cpus_per_task);
    // Unless it is exact, a step may use all of the job's CPUs, and not only those that it holds.
    let usable = step.fence.step_cpus.len().max(assignment.share().resources.cpus);
    variables.show(BOTH, &["CPUS_ON_NODE"], rank.and(Some(usable)));
    variables.show(BOTH, &["NODEID"], rank.and(Some(assignment.node_index)));
    variables.show(BOTH, &["PROCID"], rank);
    variables.show(BOTH, &["LOCALID"], rank.map(|rank| assignment.place_of(rank)));
    variables.show(BOTH, &["TASK_PID"], rank.and(Some(std::process::id())));
    variables.show(BOTH, &["STEP_ID"], in_step.then_some(key.step));
    variables.show(SLURM, &["STEPID"], in_step.then_some(key.step));
    variables.show(BOTH, &["STEP_NODELIST"], in_step.then(|| nodes(shares)));
    variables.show(BOTH, &["STEP_NUM_NODES"], in_step.then_some(shares.len()));
    variables.show(BOTH, &["STEP_NUM_TASKS"], in_step.then_some(tasks));
    variables.show(BOTH, &["STEP_TASKS_PER_NODE"], in_step.then_some(tasks_per_node));
}

fn nodes(shares: &[Share]) -> HostList {
    shares.iter().map(|share| share.node.clone()).collect()
}

/// Slurm's `2(x3),1`.
fn counts(counts: impl Iterator<Item = u32>) -> String {
    let counts: Vec<u32> = counts.collect();
    let runs = counts.chunk_by(u32::eq).map(|run| match run {
        [count] => count.to_string(),
        _ => format!("{}(x{})", run[0], run.len()),
    });
    runs.collect::<Vec<_>>().join(",")
}
