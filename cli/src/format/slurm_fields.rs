//! Fields of a job that only the `s` names have: what squeue's other letters and `scontrol show job`
//! tell, with Slurm's word for "none" where Crane has no such thing.

use std::sync::LazyLock;

use crane_model::{Io, JobState, Memory, MemoryRequest};

use super::job_fields::{self, JobRow};
use super::value::{Field, Value, fields};

/// The first field of a name counts, so these outrank the common ones.
pub(crate) static FIELDS: LazyLock<Vec<Field<JobRow>>> =
    LazyLock::new(|| [OWN, job_fields::FIELDS].concat());

/// For `squeue --steps`.
pub(crate) static OF_STEPS: LazyLock<Vec<Field<JobRow>>> =
    LazyLock::new(|| [STEP_ID, &FIELDS].concat());

const STEP_ID: &[Field<JobRow>] =
    fields! { row: "" ["StepID"] "STEPID" (' ', 'i') => row.get("JobID"); };

#[rustfmt::skip]
const OWN: &[Field<JobRow>] = fields! { row:
    "" ["Priority", "PriorityLong"] "PRIORITY" (' ', 'Q') => Value::Signed(priority(row));
    "" ["PriorityFraction"] "PRIORITY" (' ', 'p') => Value::Text(format!("{:.14}", priority(row) as f64 / f64::from(u32::MAX)));
    "" ["ArrayTaskThrottle"] "THROTTLE" (' ', ' ') => optional(throttle(row));
    "" ["ArrayTasks"] "ARRAY_TASK_ID" (' ', ' ') => array_tasks(row);
    "" ["ReqNodeList"] "REQ_NODES" (' ', 'n') => Value::shown(&row.job().spec.required_nodes);
    "" ["ExcNodeList"] "EXC_NODES" (' ', 'x') => Value::shown(&row.job().spec.excluded_nodes);
    "" ["SchedNodes"] "SCHEDNODES" (' ', 'Y') => Value::Missing("(null)");
    "" ["NodeRange"] "NODES" (' ', ' ') => node_range(row);
    "" ["NTPerNode"] "NTASKS_PER_NODE" (' ', ' ') => Value::Number(row.job().spec.shape.tasks_per_node.unwrap_or(0).into());
    "" ["MinCPUs"] "MIN_CPUS" (' ', 'c') => least_cpus(row);
    "" ["MinTmpDisk"] "MIN_TMP_DISK" (' ', 'd') => Value::shown(row.job().spec.tmp_disk);
    "" ["MinMemoryCPU"] "MIN_MEMORY" (' ', ' ') => optional(memory_per_cpu(row));
    "" ["MinMemoryNode"] "MIN_MEMORY" (' ', ' ') => optional(memory_per_node(row));
    "" ["MemPerTres"] "MEM_PER_TRES" (' ', ' ') => memory_per_gpu(row);
    "" ["CpusPerTres"] "CPUS_PER_TRES" (' ', ' ') => optional(row.job().spec.gres.cpus_per_gpu.map(|cpus| format!("gres/gpu:{cpus}")));
    "" ["OverSubscribe"] "OVER_SUBSCRIBE" (' ', 'h') => Value::shown(if row.job().spec.exclusive { "NO" } else { "OK" });
    "" ["Contiguous"] "CONTIGUOUS" (' ', 'O') => Value::Number(0);
    "" ["CoreSpec"] "CORE_SPEC" (' ', 'X') => Value::Missing("N/A");
    "" ["SCT"] "S:C:T" (' ', 'z') => Value::shown("*:*:*");
    "" ["Sockets"] "SOCKETS_PER_NODE" (' ', 'H') => Value::shown("*");
    "" ["Cores"] "CORES_PER_SOCKET" (' ', 'I') => Value::shown("*");
    "" ["Threads"] "THREADS_PER_CORE" (' ', 'J') => Value::shown("*");
    "" ["SubmitHost", "AllocNodes"] "ALLOC_NODES" (' ', ' ') => Value::shown(&row.job().spec.submit_host);
    "" ["Cluster"] "CLUSTER" (' ', ' ') => Value::shown(&row.cluster);
    "" ["RestartCnt"] "RESTART_COUNT" (' ', ' ') => row.get("Restarts");
    "" ["TRES", "TRESAlloc"] "TRES_ALLOC" (' ', ' ') => row.get(if row.shares().is_empty() { "ReqTRES" } else { "AllocTRES" });
    "" ["WaitStatus", "ExitCode"] "EXIT_CODE" (' ', ' ') => wait_status(row);
    "" ["CodeAndSignal"] "EXIT_CODE" (' ', ' ') => row.get("ExitCode");
    "" ["AccrueTime"] "ACCRUE_TIME" (' ', ' ') => row.get("Eligible");
    "" ["StepName"] "NAME" (' ', ' ') => row.get("JobName");
    "" ["PendingTime"] "PENDING_TIME" (' ', ' ') => Value::Number(row.waited().as_secs());
    "" ["DerivedExitCode", "DerivedEC"] "DERIVED_EC" (' ', ' ') => Value::shown(row.worst_step_exit());
    "" ["StdIn"] "STDIN" (' ', ' ') => input(row);
    "" ["MailUser"] "MAIL_USER" (' ', ' ') => mail_user(row);
    "" ["MailType"] "MAIL_TYPE" (' ', ' ') => Value::list(row.job().spec.mail_types.names());
};

fn optional(value: Option<impl ToString>) -> Value {
    value.map_or(Value::Missing(""), Value::shown)
}

/// Tools read it as a number, also of a job that has left the queue.
fn priority(row: &JobRow) -> i64 {
    row.report.priority.unwrap_or(0).max(0)
}

/// As `wait` gives it.
fn wait_status(row: &JobRow) -> Value {
    let exit = row.outcome().map(|outcome| outcome.verdict.exit).unwrap_or_default();
    Value::Number(u64::from(exit.code) << 8 | u64::from(exit.signal))
}

fn throttle(row: &JobRow) -> Option<u32> {
    row.job().spec.array.as_ref()?.throttle
}

fn array_tasks(row: &JobRow) -> Value {
    optional(row.job().array.as_ref().map(|part| match throttle(row) {
        Some(most) if part.task().is_none() => format!("{}%{most}", part.tasks),
        _ => part.tasks.to_string(),
    }))
}

fn node_range(row: &JobRow) -> Value {
    let shape = row.job().spec.shape;
    match shape.most_nodes.filter(|_| row.job().state() == JobState::Pending) {
        Some(most) => Value::Text(format!("{}-{most}", shape.least_nodes())),
        None => row.get("NNodes"),
    }
}

fn least_cpus(row: &JobRow) -> Value {
    let shape = row.job().spec.shape;
    let for_tasks = shape.task_cpus().saturating_mul(shape.tasks_per_node.unwrap_or(1));
    Value::Number(shape.least_cpus.unwrap_or(0).max(for_tasks).into())
}

/// The default is known once the job has its nodes.
fn memory_per_cpu(row: &JobRow) -> Option<Memory> {
    match row.job().spec.memory {
        MemoryRequest::PerCpu(memory) => Some(memory),
        MemoryRequest::Unstated => {
            let held = row.job().shares().first()?.resources;
            held.memory.0.checked_div(held.cpus.into()).map(Memory)
        }
        _ => None,
    }
}

fn memory_per_node(row: &JobRow) -> Option<Memory> {
    match row.job().spec.memory {
        MemoryRequest::PerNode(memory) => Some(memory),
        _ => memory_per_cpu(row).is_none().then_some(Memory(0)),
    }
}

fn memory_per_gpu(row: &JobRow) -> Value {
    let MemoryRequest::PerGpu(memory) = row.job().spec.memory else { return Value::Missing("") };
    Value::Text(format!("gres/gpu:{}", memory.0))
}

fn input(row: &JobRow) -> Value {
    match &row.job().spec.program.io {
        Io::Files(files) => {
            files.input.as_ref().map_or(Value::shown("/dev/null"), |input| row.path(input))
        }
        _ => Value::Missing(""),
    }
}

fn mail_user(row: &JobRow) -> Value {
    let spec = &row.job().spec;
    match spec.mail_types.names().next() {
        None => Value::Missing(""),
        Some(_) if spec.mail_user.is_empty() => row.get("User"),
        Some(_) => Value::shown(&spec.mail_user),
    }
}
