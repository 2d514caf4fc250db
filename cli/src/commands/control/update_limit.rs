//! `ccontrol update JobId= TimeLimit=`: changes time limits, and says what that does to each warning.

use std::collections::{BTreeSet, HashMap};

use crane_model::api::{
    Change, JobChanged, JobInfo, JobPatch, JobQuery, LimitChange, LimitChanged, StepInfo,
    StepSelection,
};
use crane_model::job::{JobId, JobRef, JobState};
use crane_model::step::StepId;
use crane_model::text::LocalTime;
use crane_model::warnings::{ClockInterval, Warning, WarningSchedule};
use serde_json::json;

use super::job_keys;
use super::options::Options;
use crate::base::dialect::Dialect;
use crate::base::invocation::Invocation;
use crate::base::output::outln;
use crate::client::changes::{JobResult, change_jobs};
use crate::client::controller::Controller;
use crate::client::notices::print_notices;
use crate::format::value::Value;
use crate::slurm::job_errors;

pub(super) struct LimitUpdate<'a> {
    pub invocation: &'a Invocation,
    pub options: &'a Options,
    pub change: LimitChange,
    /// The other keys of the same command.
    pub fields: &'a JobPatch,
}

impl LimitUpdate<'_> {
    /// Returns the exit code. With `--json`, it adds a row for each changed job instead of printing.
    pub(super) async fn apply(
        &self,
        controller: &mut Controller,
        named: Vec<JobRef>,
        json_rows: &mut Vec<serde_json::Value>,
    ) -> anyhow::Result<u8> {
        let Self { invocation, options, fields, .. } = *self;
        // The steps are read first, so that a warning which the change makes overdue is still unsent.
        let ids = named.iter().map(|wanted| wanted.job).collect();
        let query = JobQuery { ids, steps: StepSelection::Unfinished, ..JobQuery::default() };
        let before = controller.jobs(&query).await?;
        let steps: HashMap<JobId, &[StepInfo]> =
            before.iter().map(|job| (job.id, &job.steps[..])).collect();

        // A limit is lowered before a move to another partition and raised after it, so that it
        // always suits the partition that the job is in.
        let (mut code, mut jobs, mut with_fields_after) = (0, Vec::new(), BTreeSet::new());
        let has_fields = *fields != JobPatch::default();
        for job in named {
            if has_fields && self.lowers_limit(job.job, &before) {
                with_fields_after.insert(jobs.len());
            } else if has_fields
                && let refused @ 1.. = job_keys::apply(invocation, controller, &job, fields).await
            {
                code = refused;
                continue;
            }
            jobs.push(job);
        }

        let (change, mut changed_targets) = (Change::Limit(self.change), BTreeSet::new());
        for JobResult { target, result } in
            change_jobs(controller, &jobs, change, options.force).await
        {
            match result {
                Ok(changed) => {
                    let steps = steps.get(&changed.job).copied().unwrap_or_default();
                    self.show(&changed, steps, json_rows)?;
                    print_notices(invocation, &changed);
                    changed_targets.insert(target);
                }
                Err(error) => code = job_errors::report(invocation, &jobs[target], change, &error),
            }
        }
        for &target in with_fields_after.intersection(&changed_targets) {
            code = code.max(job_keys::apply(invocation, controller, &jobs[target], fields).await);
        }
        Ok(code)
    }

    /// Whether it lowers the limit of the job, or of every task if `id` is an array's.
    fn lowers_limit(&self, id: JobId, jobs: &[JobInfo]) -> bool {
        jobs.iter().filter(|job| job.id == id || job.array_job_id() == id).all(|job| {
            match self.change {
                LimitChange::Set(limit) => limit < job.time_limit,
                other => matches!(other, LimitChange::Shorten(_)),
            }
        })
    }

    fn show(
        &self,
        changed: &JobChanged,
        steps: &[StepInfo],
        json_rows: &mut Vec<serde_json::Value>,
    ) -> anyhow::Result<()> {
        let Some(limit) = changed.limit.as_deref() else { return Ok(()) };
        let warnings = describe_warnings(limit, steps);
        if self.options.json {
            json_rows.push(json!({
                "job_id": changed.job.0,
                "time_limit": Value::limit(limit.run_control.limit).json(),
                "end_time": Value::datetime(limit.end_time).json(),
                "warnings": warnings,
                "unconfirmed_nodes": changed.unconfirmed.to_string(),
            }));
        } else if self.invocation.dialect == Dialect::Crane {
            let LimitChanged { job, run_control, previous_limit, .. } = limit;
            let (new, end) = (run_control.limit, describe_end(limit));
            outln!("Job {job}: the time limit is {new} (was {previous_limit}); {end}")?;
            warnings.iter().try_for_each(|line| outln!("  {line}"))?;
        }
        Ok(())
    }
}

fn describe_end(changed: &LimitChanged) -> String {
    match changed.end_time {
        _ if changed.clock_origin.is_none() => "it has not started".to_owned(),
        None => "it has no end".to_owned(),
        Some(end) if end <= changed.at => "it ends now".to_owned(),
        Some(end) => format!("it ends at {:#}{}", LocalTime(end), if_resumed(changed)),
    }
}

/// The job's warnings, and then those of its running steps.
fn describe_warnings(changed: &LimitChanged, steps: &[StepInfo]) -> Vec<String> {
    let interval = ClockInterval::of_job(&changed.run_control);
    let of_job = changed.warnings.iter().map(|warning| (None, (*warning, warning.plan(interval))));
    let running = steps.iter().filter(|step| step.state.value == JobState::Running);
    let of_steps = running.flat_map(|step| {
        let warnings = step.planned_warnings(changed.run_control);
        warnings.map(|planned| (Some(step.id), planned))
    });
    of_job.chain(of_steps).map(|(step, planned)| describe_warning(changed, step, planned)).collect()
}

fn describe_warning(
    changed: &LimitChanged,
    step: Option<StepId>,
    (warning, schedule): (Warning, WarningSchedule),
) -> String {
    let again = if warning.spent_at.is_some() { " again" } else { "" };
    let status = match schedule {
        WarningSchedule::Due(due) => {
            match changed.clock_origin.and_then(|origin| origin.checked_add(due).ok()) {
                None => format!("is due {} s after the start", due.as_secs()),
                Some(due) if due <= changed.at => {
                    format!("is overdue, and goes{again} now{}", if_resumed(changed))
                }
                Some(due) => {
                    format!("is due{again} at {:#}{}", LocalTime(due), if_resumed(changed))
                }
            }
        }
        WarningSchedule::Spent => "has been sent, and is not due again".to_owned(),
        WarningSchedule::AwaitsMemory => "depends on the job's memory alone".to_owned(),
        WarningSchedule::NoLimit => "is not armed: there is no time limit".to_owned(),
        WarningSchedule::LeadExceedsLimit => {
            "is not armed: its lead is longer than the time limit".to_owned()
        }
    };
    let of_step = step.map(|step| format!(" of step {step}")).unwrap_or_default();
    format!("{}{of_step} {status}", warning.spec)
}

fn if_resumed(changed: &LimitChanged) -> &'static str {
    if changed.run_control.suspended { " if it is resumed now" } else { "" }
}
