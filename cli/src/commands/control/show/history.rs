//! The lines of `show job` that list the job's events.

use crane_model::api::EventInfo;
use crane_model::job::{EventKind, JobState};

use crate::base::users::user_name;
use crate::commands::control::line::Line;
use crate::format::value::Value;

/// `None` for a warning, which has its own line, and for the job's end, which only repeats its state.
pub(super) fn line(event: &EventInfo) -> Option<Line> {
    let by = |uid: &u32| ("By", Value::Text(user_name(*uid)));
    let line = |name: &str, details: Line| {
        let start = [("Event", Value::display(name)), ("At", Value::PreciseDateTime(event.at))];
        Some(start.into_iter().chain(details).collect())
    };
    let label = event.label.as_ref().map(|label| label.name.as_str());
    let Some(kind) = &event.kind else { return line(label?, vec![]) };
    match kind {
        EventKind::Submitted => line("Submitted", vec![]),
        EventKind::Held { by: uid } => line("Held", vec![by(uid)]),
        EventKind::Released { by: uid } => line("Released", vec![by(uid)]),
        EventKind::Started { nodes } => line("Started", vec![("On", Value::display(nodes))]),
        EventKind::LimitChanged { by: uid, from, to } => line(
            "LimitChanged",
            vec![by(uid), ("From", Value::limit(*from)), ("To", Value::limit(*to))],
        ),
        EventKind::LimitRestored { node, limit } => line(
            "LimitChangeTooLate",
            vec![("On", Value::display(node)), ("To", Value::limit(*limit))],
        ),
        EventKind::Suspended { by: uid } => line("Suspended", vec![by(uid)]),
        EventKind::Resumed { by: uid } => line("Resumed", vec![by(uid)]),
        EventKind::Signalled { by: uid, signal } => {
            line("Signalled", vec![by(uid), ("With", Value::display(signal))])
        }
        EventKind::Cancelled { by: uid, graceful } => {
            line(if *graceful { "CancelledGracefully" } else { "Cancelled" }, vec![by(uid)])
        }
        EventKind::Preempted { by_job } => {
            line("Preempted", vec![("For", Value::Number(by_job.0))])
        }
        EventKind::RequeueAsked { by: uid } => line("RequeueAsked", vec![by(uid)]),
        EventKind::LimitFitted { to } => line("LimitFitted", vec![("To", Value::limit(*to))]),
        EventKind::Evicted { node, by: None, .. } => {
            line("NodeShutdown", vec![("On", Value::display(node))])
        }
        EventKind::Evicted { node, by: Some(uid), reason } => line(
            "Evicted",
            vec![by(uid), ("From", Value::display(node)), ("Why", Value::display(reason))],
        ),
        EventKind::MemoryPassed { node } => {
            line("MemoryPassed", vec![("On", Value::display(node))])
        }
        EventKind::Resized { memory, limit } => {
            let memory = memory.map(|memory| ("Mem", Value::display(memory)));
            let limit = limit.map(|limit| ("Time", Value::limit(limit)));
            line("Resized", memory.into_iter().chain(limit).collect())
        }
        EventKind::OvertimeBegan => line("OvertimeBegan", vec![]),
        EventKind::OvertimeEnded { for_job } => {
            line("OvertimeEnded", Vec::from_iter(for_job.map(|job| ("For", Value::Number(job.0)))))
        }
        EventKind::Ended { state: JobState::Requeued } => line("Requeued", vec![]),
        EventKind::EndBegan { cause } => {
            let cause = label.map_or_else(|| format!("{cause:?}"), str::to_owned);
            line("EndBegan", vec![("Cause", Value::Text(cause))])
        }
        EventKind::Warned { .. } | EventKind::Ended { .. } => None,
    }
}
