//! Looks up what happened in a job's current run.

use crane_model::api::JobInfo;
use crane_model::job::EventKind;
use jiff::Timestamp;

use super::phrases::time_of_day;
use crate::base::users::user_name;

/// The result of `pick` for the last event that it accepts, and that event's time.
pub(super) fn last_event<'a, T>(
    job: &'a JobInfo,
    pick: impl Fn(&'a EventKind) -> Option<T>,
) -> Option<(T, Timestamp)> {
    let mut events = job.events.iter().rev().filter(|event| event.run == job.restarts);
    events.find_map(|event| Some((pick(event.kind.as_ref()?)?, event.at)))
}

/// `alice at 12:00:00`, for the last event from which `pick` returns a uid.
pub(super) fn who_and_when(
    job: &JobInfo,
    pick: impl Fn(&EventKind) -> Option<u32>,
) -> Option<String> {
    let (uid, at) = last_event(job, pick)?;
    Some(format!("{} at {}", user_name(uid), time_of_day(at, job.now)))
}
