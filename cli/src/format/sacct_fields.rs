//! sacct's own fields, and those that it shows otherwise than squeue does.

use std::sync::LazyLock;
use std::time::Duration;

use crane_model::{EventKind, JobState, Limit};

use super::job_fields::JobRow;
use super::sacct_columns::UNMEASURED;
use super::value::{Field, Value, fields};
use super::{slurm_fields, tres};

/// The first field of a name counts, so these outrank squeue's.
pub(crate) static FIELDS: LazyLock<Vec<Field<JobRow>>> = LazyLock::new(|| {
    let blank = UNMEASURED.iter().map(|(name, _)| Field {
        key: "",
        names: std::slice::from_ref(name),
        header: "",
        letters: (' ', ' '),
        get: |_| Value::Missing(""),
    });
    OWN.iter().cloned().chain(blank).chain(slurm_fields::FIELDS.iter().cloned()).collect()
});

#[rustfmt::skip]
const OWN: &[Field<JobRow>] = fields! { row:
    "" ["State"] "" (' ', ' ') => state(row);
    "" ["End"] "" (' ', ' ') => Value::moment(row.outcome().map(|outcome| outcome.at));
    "" ["ExitCode"] "" (' ', ' ') => row.get("ExitCode");
    "" ["User"] "" (' ', ' ') => of_job(row, row.get("User"));
    "" ["UID"] "" (' ', ' ') => of_job(row, row.get("UID"));
    "" ["Group"] "" (' ', ' ') => of_job(row, row.get("Group"));
    "" ["GID"] "" (' ', ' ') => of_job(row, row.get("GID"));
    "" ["Partition"] "" (' ', ' ') => of_job(row, row.get("Partition"));
    "" ["QOS"] "" (' ', ' ') => of_job(row, row.get("QOS"));
    "" ["WCKey"] "" (' ', ' ') => of_job(row, row.get("WCKey"));
    "" ["Reason"] "" (' ', ' ') => of_job(row, row.get("Reason"));
    "" ["Comment"] "" (' ', ' ') => of_job(row, row.get("Comment"));
    "" ["WorkDir"] "" (' ', ' ') => of_job(row, row.get("WorkDir"));
    "" ["Constraints"] "" (' ', ' ') => of_job(row, row.get("Features"));
    "" ["Timelimit"] "" (' ', ' ') => of_job(row, row.get("Timelimit"));
    "" ["TimelimitRaw"] "" (' ', ' ') => of_job(row, minutes(row.job().limit()));
    "" ["DerivedExitCode"] "" (' ', ' ') => of_job(row, Value::shown(row.worst_step_exit()));
    "" ["Planned"] "" (' ', ' ') => of_job(row, Value::Length(row.waited()));
    "" ["Reserved"] "" (' ', ' ') => of_job(row, Value::Length(row.waited()));
    "" ["NTasks"] "" (' ', ' ') => row.step().map_or(Value::Missing(""), |_| row.get("NTasks"));
    "" ["Suspended"] "" (' ', ' ') => Value::Length(suspended(row));
    "" ["ElapsedRaw"] "" (' ', ' ') => Value::Number(row.elapsed().as_secs());
    "" ["CPUTime"] "" (' ', ' ') => Value::Length(Duration::from_secs(cpu_seconds(row)));
    "" ["CPUTimeRAW"] "" (' ', ' ') => Value::Number(cpu_seconds(row));
    "" ["ReqCPUS"] "" (' ', ' ') => requested_cpus(row);
    "" ["ReqNodes"] "" (' ', ' ') => row.step().map_or(Value::Number(row.job().spec.shape.least_nodes().into()), |_| row.get("NNodes"));
    "" ["AllocNodes"] "" (' ', ' ') => Value::Number(row.shares().len() as u64);
};

/// Blank on a step's row.
fn of_job(row: &JobRow, value: Value) -> Value {
    if row.step().is_some() { Value::Missing("") } else { value }
}

fn state(row: &JobRow) -> Value {
    let canceller = row.report.events.iter().rev().find_map(|event| match event.kind {
        EventKind::Cancelled { by, .. } => Some(by),
        _ => None,
    });
    match canceller.filter(|_| row.step().is_none() && row.job().state() == JobState::Cancelled) {
        Some(uid) => Value::Text(format!("CANCELLED by {uid}")),
        None => row.get("State"),
    }
}

fn minutes(limit: Limit) -> Value {
    limit.duration().map_or(Value::limit(limit), |time| Value::Number(time.as_secs().div_ceil(60)))
}

/// How far the job's clock has fallen behind the wall's.
fn suspended(row: &JobRow) -> Duration {
    let (job, now) = (row.job(), row.report.now);
    let Some(run) = job.run().filter(|run| run.ever_suspended) else { return Duration::ZERO };
    let lasted = job.outcome().map_or(now, |outcome| outcome.at).duration_since(run.started_at);
    lasted.unsigned_abs().saturating_sub(job.elapsed(now))
}

/// What it held, used or not.
fn cpu_seconds(row: &JobRow) -> u64 {
    row.elapsed().as_secs().saturating_mul(row.allocated().cpus.into())
}

fn requested_cpus(row: &JobRow) -> Value {
    let spec = &row.job().spec;
    let of_job = tres::least(spec.shape, spec.memory, &spec.gres).cpus;
    row.step().map_or(Value::Number(of_job.into()), |_| row.get("NCPUS"))
}
