//! The conditions of a dependency that are not met, and the state of the jobs that they name.

use std::collections::BTreeMap;

use crane_model::{
    Condition, ConditionKind, ConditionState, Job, JobId, JobQuery, JobRef, JobReport, JobState,
    MOST_LISTED,
};
use jiff::Timestamp;

use super::words::{Point, count, list, state, when};
use crate::client::controller::Controller;

/// Those that can never be met come first.
fn unmet(job: &Job) -> Vec<&Condition> {
    let dependency = &job.spec.dependency;
    let mut unmet: Vec<&Condition> = dependency.unmet().collect();
    unmet.sort_by_key(|condition| condition.state);
    unmet
}

/// The jobs that [`point`] will name. Those that have ended are only in the history.
pub(super) async fn targets(
    controller: &mut Controller,
    report: &JobReport,
) -> anyhow::Result<Vec<Job>> {
    let named = unmet(&report.job).into_iter().take(MOST_LISTED);
    let ids: Vec<JobId> =
        named.filter_map(|condition| Some(condition.target.as_ref()?.job)).collect();
    if ids.is_empty() {
        return Ok(Vec::new());
    }
    let reports = controller.jobs(&JobQuery { ids, history: true, ..JobQuery::default() }).await?;
    Ok(reports.into_iter().map(|report| report.job).collect())
}

pub(super) fn point(report: &JobReport, targets: &[Job], namesake: Option<JobId>) -> Option<Point> {
    let (job, unmet) = (&report.job, unmet(&report.job));
    let text = match job.spec.dependency.state() {
        ConditionState::Met => return None,
        ConditionState::Failed => "Its dependency can never be met. It needed:",
        ConditionState::Open if unmet.len() == 1 => "Its dependency is not met yet. It needs:",
        ConditionState::Open if job.spec.dependency.any => {
            "Its dependency is not met yet. It needs any one of these:"
        }
        ConditionState::Open => "Its dependency is not met yet. It needs all of these:",
    };
    let lines = unmet.iter().map(|condition| match (&condition.target, namesake) {
        (Some(target), _) => on_target(job, condition, target, targets, report.now),
        (None, Some(first)) if first != job.family() => format!(
            "every earlier job with its owner and name to end (singleton); the first is job {first}"
        ),
        (None, _) => "every earlier job with its owner and name to end (singleton)".to_owned(),
    });
    Some(Point::new("dependency", text).listing(lines, 0))
}

fn on_target(
    job: &Job,
    condition: &Condition,
    target: &JobRef,
    targets: &[Job],
    now: Timestamp,
) -> String {
    let mut members: Vec<&Job> = targets.iter().filter(|other| other.is_among(target)).collect();
    let goal = match (condition.kind, &job.array) {
        (ConditionKind::After, _) if condition.delay_minutes > 0 => {
            format!(
                "to have started {} before",
                count(condition.delay_minutes, "minute", "minutes")
            )
        }
        (ConditionKind::After, _) => "to start".to_owned(),
        (ConditionKind::AfterCorr, Some(own))
            if members.iter().all(|other| other.array.is_some()) =>
        {
            members.retain(|other| {
                other.array.as_ref().is_some_and(|its| its.tasks.meets(&own.tasks))
            });
            "to complete the task of the same number".to_owned()
        }
        (ConditionKind::AfterOk | ConditionKind::AfterCorr, _) => "to complete".to_owned(),
        (ConditionKind::AfterNotOk, _) => "to fail".to_owned(),
        (ConditionKind::AfterAny | ConditionKind::Singleton, _) => "to end".to_owned(),
    };
    let link = if condition.state == ConditionState::Failed { ", but" } else { ";" };
    let due = condition.due.filter(|due| *due > now);
    let due = due.map(|due| format!(", and the delay runs out at {}", when(due, now)));
    format!("job {target} {goal}{link} {}{}", states(&members), due.unwrap_or_default())
}

fn states(jobs: &[&Job]) -> String {
    if let [only @ Job { array: None, .. }] = jobs {
        return format!("it {}", state(only.state()));
    }
    let mut by_state: BTreeMap<JobState, Vec<JobRef>> = BTreeMap::new();
    jobs.iter().for_each(|job| by_state.entry(job.state()).or_default().push(job.reference()));
    let each = by_state.iter().map(|(shared, jobs)| match jobs.len() as u32 - 1 {
        0 => format!("{} {}", jobs[0], state(*shared)),
        more => format!("{} {} (like {more} more)", jobs[0], state(*shared)),
    });
    if jobs.is_empty() { "there is no such task".to_owned() } else { list(each, 0) }
}
