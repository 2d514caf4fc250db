//! The colours and rows of spans, which the terminal, HTML and Perfetto formats share.

use std::collections::HashMap;
use std::time::Duration;

use super::span::Span;
use super::timeline::Timeline;

/// Decides a span's colour.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Kind {
    Wait,
    Run,
    Launch,
    Warning,
    End,
    Change,
}

impl Kind {
    pub(super) fn of(span: &Span) -> Self {
        match span.name {
            "job.wait" => Self::Wait,
            "job.run" | "supervisor.step" => Self::Run,
            "ctld.dispatch" | "craned.hook" | "craned.remote_task" | "supervisor.remote_task" => {
                Self::Launch
            }
            "supervisor.warning" => Self::Warning,
            "job.cancel" | "job.preempt" | "job.evict" | "job.ending" | "job.end" => Self::End,
            _ => Self::Change,
        }
    }

    pub(super) fn name(self) -> &'static str {
        match self {
            Self::Wait => "wait",
            Self::Run => "run",
            Self::Launch => "launch",
            Self::Warning => "warning",
            Self::End => "end",
            Self::Change => "change",
        }
    }

    fn track(self) -> &'static str {
        match self {
            Self::Wait | Self::Run => "life",
            Self::Launch => "launches",
            Self::Warning | Self::End | Self::Change => "events",
        }
    }
}

/// Where a span is drawn. Each host has a lane, a lane has tracks, and a track has as many rows as it
/// needs for no two spans in a row to overlap.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(super) struct Row {
    /// An index into [`Timeline::hosts`].
    pub lane: usize,
    pub track: &'static str,
    /// Counts the track's rows from 0.
    pub depth: usize,
}

/// Each span's row.
pub(super) fn rows(timeline: &Timeline) -> Vec<Row> {
    let lanes: HashMap<&str, usize> = timeline.hosts.iter().map(String::as_str).zip(0..).collect();
    let mut busy_until: HashMap<(usize, &str), Vec<i64>> = HashMap::new();
    let place = |span: &Span| {
        let (lane, track) = (lanes[span.host.as_str()], Kind::of(span).track());
        let (ends, start) =
            (busy_until.entry((lane, track)).or_default(), span.start.as_microsecond());
        let depth = ends.iter().position(|end| *end <= start).unwrap_or(ends.len());
        ends.resize(ends.len().max(depth + 1), start);
        ends[depth] = start.saturating_add(width(span));
        Row { lane, track, depth }
    };
    timeline.spans.iter().map(place).collect()
}

/// In microseconds. An instant gets a width of 1, so that an arrow has something to point at.
pub(super) fn width(span: &Span) -> i64 {
    i64::try_from(span.duration.as_micros()).unwrap_or(i64::MAX).max(1)
}

/// How long after the submission the span began.
pub(super) fn offset(timeline: &Timeline, span: &Span) -> Duration {
    span.start.duration_since(timeline.spans[0].start).try_into().unwrap_or_default()
}
