//! The parts that sentences are made of: times, lengths, lists and names.

use std::fmt::Display;
use std::time::Duration;

use crane_model::{
    Event, EventKind, Job, JobReport, JobState, Limit, LocalTime, MOST_LISTED, Peer, Peers,
    Printable, Role, Step,
};
use jiff::Timestamp;

use crate::base::users::user_name;

/// A sentence or two on one topic, and perhaps a list that they lead up to.
#[derive(Clone)]
pub(super) struct Point {
    /// For programs that read the JSON.
    pub topic: &'static str,
    pub text: String,
    pub items: Vec<String>,
}

impl Point {
    pub(super) fn new(topic: &'static str, text: impl Into<String>) -> Self {
        Self { topic, text: text.into(), items: Vec::new() }
    }

    /// Lists the first few, and counts the rest with `more` that are not given.
    pub(super) fn listing(self, items: impl IntoIterator<Item = String>, more: u32) -> Self {
        Self { items: few(items, more), ..self }
    }

    pub(super) fn of_peers(self, peers: &Peers, now: Timestamp) -> Self {
        self.listing(peers.named.iter().map(|other| peer(other, now)), peers.more)
    }
}

fn few(items: impl IntoIterator<Item = String>, more: u32) -> Vec<String> {
    let mut items = items.into_iter();
    let mut shown: Vec<String> = items.by_ref().take(MOST_LISTED).collect();
    let more = items.count() + more as usize;
    shown.extend((more > 0).then(|| format!("and {more} more")));
    shown
}

/// `a, b and c`, or `a, b and 40 more`.
pub(super) fn list(items: impl IntoIterator<Item = impl Display>, more: u32) -> String {
    match &few(items.into_iter().map(|item| item.to_string()), more)[..] {
        [] => String::new(),
        [only] => only.clone(),
        [first @ .., last] => {
            format!("{} and {}", first.join(", "), last.trim_start_matches("and "))
        }
    }
}

pub(super) fn count(number: u32, one: &str, many: &str) -> String {
    format!("{number} {}", if number == 1 { one } else { many })
}

/// Roughly: in its two largest units.
pub(super) fn length(length: Duration) -> String {
    in_units(length, 2)
}

/// To the second, as `--time` would take it.
pub(super) fn limit(limit: Limit) -> String {
    limit.duration().map_or_else(|| "unlimited".to_owned(), |length| in_units(length, 4))
}

fn in_units(length: Duration, most: usize) -> String {
    let seconds = (length + Duration::from_millis(500)).as_secs();
    let amounts = [seconds / 86_400, seconds / 3600 % 24, seconds / 60 % 60, seconds % 60];
    let units = amounts.into_iter().zip(['d', 'h', 'm', 's']);
    let largest = units.skip_while(|(amount, _)| *amount == 0).take(most);
    let text: String = largest
        .filter(|(amount, _)| *amount > 0)
        .map(|(amount, unit)| format!("{amount}{unit}"))
        .collect();
    if text.is_empty() { "under 1s".to_owned() } else { text }
}

/// The time of day, with the date unless that is today's.
pub(super) fn clock(moment: Timestamp, now: Timestamp) -> String {
    let (moment, now) = (LocalTime(moment).to_string(), LocalTime(now).to_string());
    match moment.split_once('T') {
        Some((date, time)) if now.starts_with(date) => time.to_owned(),
        _ => moment.replace('T', " "),
    }
}

/// As [`clock`], with how far off it is.
pub(super) fn when(moment: Timestamp, now: Timestamp) -> String {
    let (clock, gap) = (clock(moment, now), length(moment.duration_since(now).unsigned_abs()));
    if moment > now { format!("{clock} (in {gap})") } else { format!("{clock} ({gap} ago)") }
}

/// How an answer opens.
pub(super) fn title(job: &Job) -> String {
    format!("Job {} ({})", job.reference(), Printable(&job.spec.name))
}

pub(super) fn step_name(job: &Job, step: &Step) -> String {
    match step.role {
        Role::Batch => "the script".to_owned(),
        Role::Allocation => "the allocation".to_owned(),
        _ => format!("step {}.{} ({})", job.reference(), step.key.step, Printable(&step.spec.name)),
    }
}

/// To follow a job's name.
pub(super) fn state(state: JobState) -> &'static str {
    match state {
        JobState::Pending => "is waiting",
        JobState::Running => "is running",
        JobState::Suspended => "is suspended",
        JobState::Completing => "is ending",
        JobState::Completed => "completed",
        JobState::Failed => "failed",
        JobState::Timeout => "timed out",
        JobState::Cancelled => "was cancelled",
        JobState::NodeFail => "lost a node",
        JobState::Preempted => "was preempted",
        JobState::Deadline => "missed its deadline",
        JobState::OutOfMemory => "ran out of memory",
        JobState::Requeued => "was requeued",
    }
}

fn peer(peer: &Peer, now: Timestamp) -> String {
    let Peer { job, nodes, .. } = peer;
    let who = format!("job {job} ({}) of {}", Printable(&peer.name), user_name(peer.owner));
    match (peer.state, peer.gone_by) {
        (JobState::Pending, _) => who,
        (JobState::Suspended, _) => format!("{who} on {nodes}, which is suspended"),
        (_, None) => format!("{who} on {nodes}, which has no time limit"),
        (_, Some(end)) if end <= now => format!("{who} on {nodes}, which is slow to end"),
        (_, Some(end)) => format!("{who} on {nodes}, until {} at the latest", when(end, now)),
    }
}

/// What `pick` makes of the last event of this run that it takes, and when that was.
pub(super) fn latest<'a, T>(
    report: &'a JobReport,
    pick: impl Fn(&'a EventKind) -> Option<T>,
) -> Option<(T, Timestamp)> {
    let events = report.events.iter().rev().filter(|event| event.run == report.job.restarts);
    events.into_iter().find_map(|Event { at, kind, .. }| Some((pick(kind)?, *at)))
}

/// `alice at 12:00:00`, for the last event from which `pick` takes a uid.
pub(super) fn who(report: &JobReport, pick: impl Fn(&EventKind) -> Option<u32>) -> Option<String> {
    let (uid, at) = latest(report, pick)?;
    Some(format!("{} at {}", user_name(uid), clock(at, report.now)))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn lengths_and_lists_are_short() {
        let lengths =
            [0, 59, 3600, 3725, 90_000].map(|seconds| length(Duration::from_secs(seconds)));
        assert_eq!(lengths, ["under 1s", "59s", "1h", "1h2m", "1d1h"]);
        assert_eq!(list(1..=3, 0), "1, 2 and 3");
        assert_eq!(list(1..=10, 5), "1, 2, 3, 4, 5, 6, 7, 8 and 7 more");
    }
}
