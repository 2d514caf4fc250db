//! A span for each reason that a job was pending.

use std::ops::Range;

use crane_model::api::{EventInfo, TraceKind};
use jiff::Timestamp;

use super::span::{Span, SpanList};

/// An array's records go on after its first tasks have started, so only those `during` count.
pub(super) fn add(
    spans: &mut SpanList,
    records: &[&EventInfo<TraceKind>],
    during: Range<Timestamp>,
) {
    let mut waits: Vec<_> = (records.iter())
        .filter_map(|record| match record.kind {
            Some(TraceKind::Waiting { obstacle }) => {
                let reason = obstacle.map(|reason| record.labelled(reason));
                Some((record.run, record.at.max(during.start), reason))
            }
            _ => None,
        })
        .filter(|(_, at, _)| *at < during.end)
        .collect();
    waits.dedup_by(|(.., a), (.., b)| a == b);
    let ends = waits.iter().skip(1).map(|(_, at, _)| *at).chain([during.end]);
    for ((run, at, reason), end) in waits.iter().zip(ends) {
        let (name, awaited) = reason
            .as_ref()
            .map_or(("JobHeld", "a release"), |reason| (reason.name(), reason.description()));
        let text = format_args!("waits for {awaited}");
        let mut span = Span::new("job.wait", &spans.controller, *run, *at, text);
        span.set_end(end);
        spans.add(span.attribute("reason", name), None);
    }
}
