//! The lines of `show job` that say when each warning was sent, and when it is next due.

use crane_model::api::JobInfo;
use jiff::Timestamp;

use crate::commands::control::line::Line;
use crate::format::value::Value;
use crate::format::warning_status::{WarningState, WarningStatus, warning_statuses};

/// Each warning has a line for each time it was sent, and one more unless that was the last time.
pub(super) fn lines(job: &JobInfo) -> Vec<Line> {
    warning_statuses(job).iter().flat_map(|warning| describe(job, warning)).collect()
}

fn describe(job: &JobInfo, warning: &WarningStatus<'_>) -> Vec<Line> {
    let line = |status: &str, details: Line| -> Line {
        let step = warning.step.map(|step| ("Step", Value::display(step.id)));
        [("Warning", Value::display(warning.spec))]
            .into_iter()
            .chain(step)
            .chain([("Status", Value::display(status))])
            .chain(details)
            .collect()
    };
    let precise =
        |time: Option<Timestamp>| time.map_or(Value::Missing("Unknown"), Value::PreciseDateTime);
    let sent = warning.rounds.iter().map(|round| {
        let due = round.at.checked_sub(round.deliveries[0].delivery.lateness()).ok();
        let reached = Value::Number(round.reached().into());
        line(
            "SENT",
            vec![("Due", precise(due)), ("Sent", precise(Some(round.at))), ("Reached", reached)],
        )
    });
    let not_armed = |why: &str| Some(line("NOT_ARMED", vec![("Why", Value::display(why))]));
    let current = match warning.state {
        WarningState::Armed(due) => Some(line("ARMED", vec![("Due", precise(job.wall_time(due)))])),
        WarningState::AwaitsMemory { is_over: false } => Some(line("ARMED", vec![])),
        WarningState::Sent => None,
        WarningState::EndedFirst(_) | WarningState::AwaitsMemory { .. } => not_armed("EndedFirst"),
        WarningState::DueBeforeStep => not_armed("DueBeforeStep"),
        WarningState::NoTimeLimit => not_armed("NoTimeLimit"),
        WarningState::LeadLongerThanLimit => not_armed("LeadLongerThanLimit"),
    };
    sent.chain(current).collect()
}
