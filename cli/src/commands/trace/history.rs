//! The controller's own spans, from a job's history.

use crane_model::{Cause, Event, EventKind, JobReport, JobState};
use jiff::Timestamp;

use super::span::{Draft, Span};
use crate::base::users::user_name;

/// The spans of one run that its nodes' spans follow from.
#[derive(Default)]
pub(super) struct Marks {
    pub started: Option<usize>,
    /// Each that may have changed the run's terms.
    pub changes: Vec<usize>,
    pub ending: Option<usize>,
}

/// Returns its time. A task of an array has no event for it.
pub(super) fn submission(draft: &mut Draft, JobReport { job, .. }: &JobReport) -> Timestamp {
    let (user, host) = (user_name(job.owner.uid), &job.spec.submit_host);
    let text = format_args!("submitted by {user} from {host}");
    draft.add(
        Span::new("job.submit", &draft.controller, 0, job.submitted_at, text).fact("by", &*user),
        None,
    );
    job.submitted_at
}

/// What was decided for one run, none of it before `floor`.
pub(super) fn decisions(draft: &mut Draft, events: &[&Event], mut floor: Timestamp) -> Marks {
    let mut marks = Marks::default();
    for event in events {
        let Some((name, text, by)) = describe(&event.kind) else { continue };
        let is_reported =
            matches!(event.kind, EventKind::EndBegan { .. } | EventKind::LimitRestored { .. });
        // A node's report is dated back, perhaps past what the controller did in the meantime.
        floor = if is_reported { floor } else { floor.max(event.at) };
        let by = by.map(user_name);
        let text = by.as_ref().map_or(text.clone(), |by| format!("{text} by {by}"));
        let mut span = Span::new(
            name,
            &draft.controller,
            event.run,
            if is_reported { event.at } else { floor },
            text,
        );
        span.facts.extend(by.map(|by| ("by", by.into())));
        if let EventKind::LimitChanged { from, to, .. } = event.kind {
            span = span.fact("from", from.to_string()).fact("to", to.to_string());
        }
        span.start =
            marks.started.map_or(span.start, |started| span.start.max(draft.spans[started].start));
        let index = draft.add(span, None);
        match name {
            "job.run" => marks.started = Some(index),
            "job.ending" => marks.ending = Some(index),
            "job.limit" | "job.suspend" | "job.resume" | "job.cancel" | "job.preempt" => {
                marks.changes.push(index)
            }
            _ => {}
        }
    }
    marks
}

/// Ends the run whose spans begin at `first`, and returns when. A run that goes on lasts until `now`.
pub(super) fn close(
    draft: &mut Draft,
    marks: &Marks,
    first: usize,
    events: &[&Event],
    now: Timestamp,
) -> Timestamp {
    let latest = draft.spans[first..].iter().map(Span::end).max().unwrap_or(Timestamp::MIN);
    let ended = events.iter().find_map(|event| match event.kind {
        EventKind::Ended { state } => Some((event, state)),
        _ => None,
    });
    let end = latest.max(ended.map_or(now, |(event, _)| event.at));
    if let Some((event, state)) = ended {
        let text = if state == JobState::Requeued {
            "requeued".to_owned()
        } else {
            format!("ended as {state}")
        };
        draft.add(
            Span::new("job.end", &draft.controller, event.run, end, text)
                .fact("state", state.name()),
            None,
        );
    }
    marks.started.into_iter().for_each(|started| draft.spans[started].last_until(end));
    end
}

/// The span's name, what happened, and who did it.
fn describe(kind: &EventKind) -> Option<(&'static str, String, Option<u32>)> {
    let deed = |name, text: &str, by: &u32| (name, text.to_owned(), Some(*by));
    Some(match kind {
        EventKind::Held { by } => deed("job.hold", "held", by),
        EventKind::Released { by } => deed("job.release", "released", by),
        EventKind::Started { nodes } => ("job.run", format!("runs on {nodes}"), None),
        EventKind::LimitChanged { by, from, to } => {
            deed("job.limit", &format!("limit changed from {from} to {to}"), by)
        }
        EventKind::LimitFitted { to } => {
            ("job.limit", format!("limit cut to {to}, to fit a deadline or a reservation"), None)
        }
        EventKind::LimitRestored { node, limit } => {
            ("job.limit", format!("the change came too late for {node}, so {limit} stands"), None)
        }
        EventKind::Suspended { by } => deed("job.suspend", "suspended", by),
        EventKind::Resumed { by } => deed("job.resume", "resumed", by),
        EventKind::Signalled { by, signal } => deed("job.signal", &format!("sent {signal}"), by),
        EventKind::Cancelled { by, graceful: true } => {
            deed("job.cancel", "cancelled gracefully", by)
        }
        EventKind::Cancelled { by, .. } => deed("job.cancel", "cancelled", by),
        EventKind::Preempted { by_job } => {
            ("job.preempt", format!("preempted for job {by_job}"), None)
        }
        EventKind::RequeueAsked { by } => deed("job.requeue", "requeue asked for", by),
        EventKind::EndBegan { cause } => {
            ("job.ending", format!("begins to end: {}", cause_phrase(*cause)), None)
        }
        EventKind::Submitted | EventKind::Warned { .. } | EventKind::Ended { .. } => return None,
    })
}

pub(super) fn cause_phrase(cause: Cause) -> &'static str {
    match cause {
        Cause::Exited => "exited",
        Cause::TimeLimit => "time limit",
        Cause::StepTimeLimit => "the step's time limit",
        Cause::Cancelled => "cancelled",
        Cause::LaunchFailure => "launch failure",
        Cause::SupervisorLost => "supervisor lost",
        Cause::NodeFailure => "node failure",
        Cause::Preempted => "preempted",
        Cause::Requeued => "requeued",
        Cause::Deadline => "deadline",
    }
}
