//! The parts that sentences are made of: times, durations, lists and names.

use std::fmt::Display;
use std::time::Duration;

use crane_model::api::{JobInfo, MAX_LISTED, OpenEnum, StepInfo};
use crane_model::job::{JobState, TimeLimit};
use crane_model::step::StepRole;
use crane_model::text::{LocalTime, Printable};
use jiff::Timestamp;

/// Ends with `and N more` if there are others. `more` is how many others `items` leaves out.
pub(super) fn first_few(items: impl IntoIterator<Item = String>, more: u32) -> Vec<String> {
    let mut items = items.into_iter();
    let mut shown: Vec<String> = items.by_ref().take(MAX_LISTED).collect();
    let more = items.count() + more as usize;
    shown.extend((more > 0).then(|| format!("and {more} more")));
    shown
}

/// `a, b and c`, or `a, b and 40 more`.
pub(super) fn list(items: impl IntoIterator<Item = impl Display>, more: u32) -> String {
    match &first_few(items.into_iter().map(|item| item.to_string()), more)[..] {
        [] => String::new(),
        [only] => only.clone(),
        [first @ .., last] => {
            format!("{} and {}", first.join(", "), last.trim_start_matches("and "))
        }
    }
}

pub(super) fn count(number: u32, singular: &str, plural: &str) -> String {
    format!("{number} {}", if number == 1 { singular } else { plural })
}

/// In its two largest units, as in `1h2m`.
pub(super) fn rough_duration(duration: Duration) -> String {
    in_units(duration, 2)
}

/// To the second, in a form that `--time` accepts.
pub(super) fn time_limit(limit: TimeLimit) -> String {
    limit.duration().map_or_else(|| "unlimited".to_owned(), |duration| in_units(duration, 4))
}

fn in_units(duration: Duration, max_units: usize) -> String {
    let seconds = (duration + Duration::from_millis(500)).as_secs();
    let amounts = [seconds / 86_400, seconds / 3600 % 24, seconds / 60 % 60, seconds % 60];
    let units = amounts.into_iter().zip(['d', 'h', 'm', 's']);
    let largest = units.skip_while(|(amount, _)| *amount == 0).take(max_units);
    let text: String = largest
        .filter(|(amount, _)| *amount > 0)
        .map(|(amount, unit)| format!("{amount}{unit}"))
        .collect();
    if text.is_empty() { "under 1s".to_owned() } else { text }
}

/// Includes the date unless that is today.
pub(super) fn time_of_day(time: Timestamp, now: Timestamp) -> String {
    let (time, now) = (LocalTime(time).to_string(), LocalTime(now).to_string());
    match time.split_once('T') {
        Some((date, time)) if now.starts_with(date) => time.to_owned(),
        _ => time.replace('T', " "),
    }
}

/// `12:00:00 (in 5m)` or `12:00:00 (5m ago)`.
pub(super) fn time_and_offset(time: Timestamp, now: Timestamp) -> String {
    let (shown, gap) =
        (time_of_day(time, now), rough_duration(time.duration_since(now).unsigned_abs()));
    if time > now { format!("{shown} (in {gap})") } else { format!("{shown} ({gap} ago)") }
}

/// How long and where a run that has ended ran.
pub(super) fn run_time(job: &JobInfo) -> String {
    match job.started_at {
        Some(_) => format!("after {} on {}", rough_duration(job.elapsed), job.node_list()),
        None => "before it had started".to_owned(),
    }
}

/// The subject of an explanation's first sentence.
pub(super) fn title(job: &JobInfo) -> String {
    format!("Job {} ({})", job.reference(), Printable(&job.name))
}

pub(super) fn step_name(job: &JobInfo, step: &StepInfo) -> String {
    match step.role {
        StepRole::Batch => "the script".to_owned(),
        StepRole::Allocation => "the allocation".to_owned(),
        _ => format!("step {}.{} ({})", job.reference(), step.id, Printable(&step.name)),
    }
}

/// A verb phrase to follow a job's name.
pub(super) fn state_phrase(state: &OpenEnum<JobState>) -> String {
    let phrase = match state.known() {
        Some(JobState::Pending) => "is waiting",
        Some(JobState::Running) => "is running",
        Some(JobState::Suspended) => "is suspended",
        Some(JobState::Completing) => "is ending",
        Some(JobState::Completed) => "completed",
        Some(JobState::Failed) => "failed",
        Some(JobState::Timeout) => "timed out",
        Some(JobState::Cancelled) => "was cancelled",
        Some(JobState::NodeFail) => "lost a node",
        Some(JobState::Preempted) => "was preempted",
        Some(JobState::Deadline) => "missed its deadline",
        Some(JobState::OutOfMemory) => "ran out of memory",
        Some(JobState::Requeued) => "was requeued",
        _ if state.value.is_final() => return format!("ended as {state}"),
        _ => return format!("is {state}"),
    };
    phrase.to_owned()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn durations_and_lists_are_short() {
        let durations =
            [0, 59, 3600, 3725, 90_000].map(|seconds| rough_duration(Duration::from_secs(seconds)));
        assert_eq!(durations, ["under 1s", "59s", "1h", "1h2m", "1d1h"]);
        assert_eq!(list(1..=3, 0), "1, 2 and 3");
        assert_eq!(list(1..=10, 5), "1, 2, 3, 4, 5, 6, 7, 8 and 7 more");
    }
}
