//! A job's events as `Key=Value` lines.

use crane_model::{Event, EventKind, JobState};

use crate::base::users::user_name;
use crate::commands::control::line::Line;
use crate::format::value::Value;

/// Warnings have lines of their own, and the last event only restates the job's state.
pub(super) fn line(event: &Event) -> Option<Line> {
    let by = |uid: &u32| ("By", Value::Text(user_name(*uid)));
    let (name, details) = match &event.kind {
        EventKind::Submitted => ("Submitted", vec![]),
        EventKind::Held { by: uid } => ("Held", vec![by(uid)]),
        EventKind::Released { by: uid } => ("Released", vec![by(uid)]),
        EventKind::Started { nodes } => ("Started", vec![("On", Value::shown(nodes))]),
        EventKind::LimitChanged { by: uid, from, to } => (
            "LimitChanged",
            vec![by(uid), ("From", Value::limit(*from)), ("To", Value::limit(*to))],
        ),
        EventKind::LimitRestored { node, limit } => {
            ("LimitChangeTooLate", vec![("On", Value::shown(node)), ("To", Value::limit(*limit))])
        }
        EventKind::Suspended { by: uid } => ("Suspended", vec![by(uid)]),
        EventKind::Resumed { by: uid } => ("Resumed", vec![by(uid)]),
        EventKind::Signalled { by: uid, signal } => {
            ("Signalled", vec![by(uid), ("With", Value::shown(signal))])
        }
        EventKind::Cancelled { by: uid, graceful } => {
            (if *graceful { "CancelledGracefully" } else { "Cancelled" }, vec![by(uid)])
        }
        EventKind::Preempted { by_job } => ("Preempted", vec![("For", Value::Number(by_job.0))]),
        EventKind::RequeueAsked { by: uid } => ("RequeueAsked", vec![by(uid)]),
        EventKind::LimitFitted { to } => ("LimitFitted", vec![("To", Value::limit(*to))]),
        EventKind::Ended { state: JobState::Requeued } => ("Requeued", vec![]),
        EventKind::EndBegan { cause } => {
            ("EndBegan", vec![("Cause", Value::Text(format!("{cause:?}")))])
        }
        EventKind::Warned { .. } | EventKind::Ended { .. } => return None,
    };
    Some(
        [("Event", Value::shown(name)), ("At", Value::Instant(event.at))]
            .into_iter()
            .chain(details)
            .collect(),
    )
}
