//! What became of each of a job's warnings, and what is still to come.

use std::time::Duration;

use crane_model::{Delivery, EventKind, JobReport, JobState, Plan, SignalSpec, StepId, Warning};
use jiff::Timestamp;

use super::show::Line;
use crate::listing::Value;

/// Supervisors that count a grace from when each heard of it differ by less than this.
const SAME_ROUND: Duration = Duration::from_millis(500);

/// One sending of a warning, over all steps and nodes.
struct Round {
    delivery: Delivery,
    at: Timestamp,
}

/// For each warning, a line for each time it was sent and one for its present state.
pub(super) fn lines(report: &JobReport) -> Vec<Line> {
    let job = &report.job;
    let is_over = job.state() > JobState::Suspended;
    let jobs = job.warnings().into_iter().map(|planned| (None, is_over, planned));
    let own = report.steps.iter().flat_map(|step| {
        let is_over = is_over || step.outcome.is_some();
        step.planned_warnings(&job.terms)
            .into_iter()
            .map(move |planned| (Some(step.key.step), is_over, planned))
    });
    jobs.chain(own)
        .flat_map(|(step, is_over, (warning, plan))| describe(report, step, is_over, warning, plan))
        .collect()
}

fn describe(
    report: &JobReport,
    step: Option<StepId>,
    is_over: bool,
    warning: Warning,
    plan: Plan,
) -> Vec<Line> {
    let line = |status: &str, more: Line| {
        let step = step.map(|step| ("Step", Value::shown(step)));
        [("Warning", Value::shown(warning.spec))]
            .into_iter()
            .chain(step)
            .chain([("Status", Value::shown(status))])
            .chain(more)
            .collect()
    };
    let exactly =
        |moment: Option<Timestamp>| moment.map_or(Value::Missing("Unknown"), Value::Instant);

    let mut lines: Vec<Line> = Vec::new();
    for Round { delivery, at } in rounds(report, warning.spec, step) {
        let due = at.checked_sub(delivery.sent.saturating_sub(delivery.due)).ok();
        let reached = Value::Number(delivery.reached.into());
        lines.push(line(
            "SENT",
            vec![("Due", exactly(due)), ("Sent", exactly(Some(at))), ("Reached", reached)],
        ));
    }
    let why = match plan {
        Plan::Due(due) if !is_over => {
            lines
                .push(line("ARMED", vec![("Due", exactly(report.job.wall_time(due, report.now)))]));
            return lines;
        }
        Plan::Due(_) | Plan::Spent if !lines.is_empty() => return lines,
        Plan::Due(_) => "EndedFirst",
        Plan::Spent => "DueBeforeStep",
        Plan::NoLimit => "NoTimeLimit",
        Plan::LeadExceedsLimit => "LeadLongerThanLimit",
    };
    lines.push(line("NOT_ARMED", vec![("Why", Value::shown(why))]));
    lines
}

/// `step` is the one whose own warning this is. A round has the time of its first delivery.
fn rounds(report: &JobReport, spec: SignalSpec, own_step: Option<StepId>) -> Vec<Round> {
    let mut rounds: Vec<Round> = Vec::new();
    for event in report.events.iter().filter(|event| event.run == report.job.restarts) {
        let EventKind::Warned { step, delivery, .. } = &event.kind else { continue };
        if delivery.spec != spec || delivery.own.then_some(*step) != own_step {
            continue;
        }
        match rounds.iter_mut().find(|round| round.delivery.due.abs_diff(delivery.due) < SAME_ROUND)
        {
            Some(round) => round.delivery.reached += delivery.reached,
            None => rounds.push(Round { delivery: delivery.clone(), at: event.at }),
        }
    }
    rounds
}
