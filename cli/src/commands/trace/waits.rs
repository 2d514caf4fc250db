//! A span for each reason that a job had to wait.

use std::ops::Range;

use crane_model::{Obstacle, TraceKind, TraceRecord};
use jiff::Timestamp;

use super::span::{Draft, Span};

/// An array's waits go on after its first tasks have started, so only those `during` count.
pub(super) fn add(draft: &mut Draft, records: &[&TraceRecord], during: Range<Timestamp>) {
    let mut waits: Vec<_> = (records.iter())
        .filter_map(|record| match record.kind {
            TraceKind::Waiting { obstacle } => {
                Some((record.run, record.at.max(during.start), obstacle))
            }
            _ => None,
        })
        .filter(|(_, at, _)| *at < during.end)
        .collect();
    waits.dedup_by_key(|(.., obstacle)| *obstacle);
    let ends = waits.iter().skip(1).map(|(_, at, _)| *at).chain([during.end]);
    for (&(run, at, obstacle), end) in waits.iter().zip(ends) {
        let (reason, text) = obstacle
            .map_or(("JobHeld", "a release"), |obstacle| (obstacle.reason(), awaited(obstacle)));
        let mut span =
            Span::new("job.wait", &draft.controller, run, at, format_args!("waits for {text}"));
        span.last_until(end);
        draft.add(span.fact("reason", reason), None);
    }
}

fn awaited(obstacle: Obstacle) -> &'static str {
    match obstacle {
        Obstacle::Priority => "the jobs ahead of it",
        Obstacle::Resources => "running jobs to make room",
        Obstacle::NodeDown => "nodes that are out of service",
        Obstacle::PartitionConfig => "a partition that fits it",
        Obstacle::Dependency => "its dependency",
        Obstacle::BeginTime => "its begin time",
        Obstacle::Licences => "licences",
        Obstacle::Reservation => "its reservation",
        Obstacle::ReservationGone => "a reservation that is over",
        Obstacle::NodesReserved => "nodes that are reserved for others",
        Obstacle::UserJobLimit => "its owner's other jobs (MaxJobsPerUser)",
        Obstacle::ArrayTaskLimit => "its array's other tasks",
    }
}
