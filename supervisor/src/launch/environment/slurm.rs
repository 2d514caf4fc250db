//! The variables that only Slurm has, or that mean something else there than their `CRANE_` twins.
//!
//! Those that give a port of one of Slurm's own protocols are left out, as nothing would answer.

use crane_model::{Distribution, Io, Role};
use jiff::SignedDuration;

use super::{BARE, SLURM, Variables, counts};
use crate::launch::exec::Assignment;

/// When Slurm says that a job without a limit ends.
const YEAR: SignedDuration = SignedDuration::from_hours(365 * 24);

/// Call it last. calloc's command has no rank.
pub(super) fn describe(variables: &mut Variables, assignment: &Assignment, rank: Option<u32>) {
    describe_job(variables, assignment);
    describe_node(variables, assignment, rank.is_some());
    describe_step(variables, assignment);
}

fn describe_job(variables: &mut Variables, Assignment { step, .. }: &Assignment) {
    let job = &step.job;
    if step.terms.end().is_none() {
        let end = job.started_at.and_then(|start| start.checked_add(YEAR).ok());
        variables.show(SLURM, &["JOB_END_TIME"], end.map(|end| end.as_second()));
    }
    if !matches!(step.role, Role::Batch | Role::Allocation) {
        return;
    }
    variables.set(SLURM, &["NODE_ALIASES"], "(null)");
    // mpirun starts this many processes, so a job that states no number offers all of its CPUs.
    if job.shape.tasks.or(job.shape.tasks_per_node).is_none() {
        let room = job
            .shares
            .iter()
            .map(|share| share.tasks.max(share.resources.cpus / job.shape.task_cpus()));
        variables.set(SLURM, &["TASKS_PER_NODE"], counts(room));
    }
}

fn describe_node(variables: &mut Variables, assignment: &Assignment, is_task: bool) {
    if !is_task {
        let names = [
            "JOB_USER",
            "JOB_UID",
            "JOB_GID",
            "GTIDS",
            "PRIO_PROCESS",
            "TOPOLOGY_ADDR",
            "TOPOLOGY_ADDR_PATTERN",
        ];
        return variables.put(SLURM, &names, None::<&str>);
    }
    let is_script = assignment.step.role == Role::Batch;
    let ranks = if is_script { &[0][..] } else { &assignment.ranks };
    variables.set(
        SLURM,
        &["GTIDS"],
        ranks.iter().map(u32::to_string).collect::<Vec<_>>().join(","),
    );
    variables.show(SLURM, &["PRIO_PROCESS"], rustix::process::getpriority_process(None).ok());
    variables.set(SLURM, &["TOPOLOGY_ADDR"], &assignment.options.node);
    variables.set(SLURM, &["TOPOLOGY_ADDR_PATTERN"], "node");
    variables.default_to("TMPDIR", "/tmp");
    // A shell keeps the value that it inherits, which would be the submitter's host.
    if is_script || variables.0.contains_key(std::ffi::OsStr::new("HOSTNAME")) {
        variables.put(BARE, &["HOSTNAME"], nix::unistd::gethostname().ok());
    }
    if is_script {
        variables.set(BARE, &["ENVIRONMENT"], "BATCH");
    }
}

fn describe_step(variables: &mut Variables, Assignment { step, .. }: &Assignment) {
    let in_step = matches!(step.role, Role::PrimaryCrun | Role::Common);
    let launcher = in_step.then(|| launcher_address(&step.program.io));
    variables.put(SLURM, &["LAUNCH_NODE_IPADDR", "SRUN_COMM_HOST"], launcher);
    variables.put(SLURM, &["UMASK"], in_step.then(|| format!("{:04o}", step.program.umask)));
    // The level at which srun shows notices and nothing finer.
    variables.show(BARE, &["SRUN_DEBUG"], in_step.then_some(3));

    let is_within = step.role == Role::Common;
    // With one task on each node the two orders are the same, and this is Slurm's name for it.
    let order = if step.layout.iter().all(|share| share.tasks == 1) { "cyclic" } else { "block" };
    // A script is told too, which is how its steps come to follow the job's --distribution.
    let asked = (step.program.distribution == Distribution::Cyclic).then_some("cyclic");
    let cpus = counts(step.job.shares.iter().map(|share| share.resources.cpus));
    variables.put(SLURM, &["DISTRIBUTION"], asked.or(is_within.then_some(order)));
    variables.put(SLURM, &["JOB_CPUS_PER_NODE_PACK_GROUP_0"], is_within.then_some(cpus));
}

/// Where crun runs, as the nodes reach it. That may be a name, since a look-up would delay each task.
fn launcher_address(io: &Io) -> &str {
    if let Io::Callback(callback) = io { &callback.address.host } else { "127.0.0.1" }
}
