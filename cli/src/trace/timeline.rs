//! A job's spans on one clock, with no effect before its cause.
//!
//! No node's wall clock is ever read. A node says how long ago a thing happened, and the controller
//! counts that back from the report's arrival. What little disorder is left, from reports that took
//! unequal times or from a step of the controller's own clock, is settled here by moving effects later.

use std::collections::BTreeSet;
use std::time::Duration;

use crane_model::{FrameKey, HostList, JobReport, Printable, StepId, Trace};
use jiff::Timestamp;
use serde_json::Value;

use super::{history, launches, waits};
use crate::listing::user_name;

pub(super) struct Timeline {
    pub title: String,
    pub summary: String,
    /// The controller's comes first.
    pub hosts: Vec<String>,
    /// By their starts, and causes before their effects.
    pub spans: Vec<Span>,
    pub notices: Vec<String>,
}

#[derive(Clone)]
pub(super) struct Span {
    pub name: &'static str,
    pub host: String,
    pub start: Timestamp,
    /// Zero for a moment.
    pub duration: Duration,
    pub frame: Option<FrameKey>,
    pub run: u32,
    pub step: Option<StepId>,
    /// It has no control characters, but may hold users' text.
    pub text: String,
    pub facts: Vec<(&'static str, Value)>,
    /// The index of the span that led to this one.
    pub cause: Option<usize>,
}

impl Span {
    pub(super) fn new(
        name: &'static str,
        host: impl ToString,
        run: u32,
        start: Timestamp,
        text: impl ToString,
    ) -> Self {
        let (host, text) =
            (Printable(host.to_string()).to_string(), Printable(text.to_string()).to_string());
        let (duration, facts) = (Duration::ZERO, Vec::new());
        Self { name, host, start, duration, frame: None, run, step: None, text, facts, cause: None }
    }

    pub(super) fn fact(mut self, key: &'static str, value: impl Into<Value>) -> Self {
        self.facts.push((key, value.into()));
        self
    }

    pub(super) fn end(&self) -> Timestamp {
        self.start.checked_add(self.duration).unwrap_or(Timestamp::MAX)
    }

    /// A span that cannot have ended by then is a moment.
    pub(super) fn last_until(&mut self, end: Timestamp) {
        self.duration = end.duration_since(self.start).try_into().unwrap_or_default();
    }
}

/// The spans so far, in the order in which they were added.
pub(super) struct Draft {
    pub controller: String,
    pub spans: Vec<Span>,
}

impl Draft {
    /// Returns its index.
    pub(super) fn add(&mut self, mut span: Span, cause: Option<usize>) -> usize {
        span.start = cause.map_or(span.start, |cause| span.start.max(self.spans[cause].start));
        self.spans.push(Span { cause, ..span });
        self.spans.len() - 1
    }

    /// For an effect that was added before its cause, and so would come first in a tie.
    pub(super) fn put_after(&mut self, effect: Option<usize>, cause: Option<usize>) {
        let Some((effect, cause)) = effect.zip(cause) else { return };
        let earliest = self.spans[cause].start.saturating_add(Duration::from_micros(1));
        let start = &mut self.spans[effect].start;
        *start = earliest.map_or(*start, |earliest| earliest.max(*start));
    }

    /// For a span that cannot begin until its cause is over.
    pub(super) fn follow(&mut self, mut span: Span, cause: Option<usize>) -> usize {
        span.start = cause.map_or(span.start, |cause| span.start.max(self.spans[cause].end()));
        self.add(span, cause)
    }
}

impl Timeline {
    pub(super) fn new(report: &JobReport, Trace { controller, records, notices }: Trace) -> Self {
        let mut draft = Draft { controller, spans: Vec::new() };
        let mut floor = history::submission(&mut draft, report);
        for run in 0..=report.job.restarts {
            let events: Vec<_> = report.events.iter().filter(|event| event.run == run).collect();
            let records: Vec<_> = records.iter().filter(|record| record.run == run).collect();
            let first = draft.spans.len();
            let marks = history::decisions(&mut draft, &events, floor);
            launches::add(&mut draft, &marks, &records, &events, report.now);
            let end = history::close(&mut draft, &marks, first, &events, report.now);
            let waited_until = marks.started.map_or(end, |started| draft.spans[started].start);
            waits::add(&mut draft, &records, floor..waited_until);
            floor = end;
        }

        let job = &report.job;
        let nodes = draft.spans.iter().filter(|span| span.host != draft.controller);
        let nodes: BTreeSet<&str> = nodes.map(|span| span.host.as_str()).collect();
        let mut nodes: HostList = nodes.into_iter().filter_map(|name| name.parse().ok()).collect();
        nodes.0.sort_by_cached_key(crane_model::NodeName::natural_order);
        Self {
            title: format!("job {} ({})", job.reference(), Printable(&job.spec.name)),
            summary: format!("{}, {}", user_name(job.owner.uid), job.state()),
            hosts: std::iter::once(draft.controller)
                .chain(nodes.0.iter().map(ToString::to_string))
                .collect(),
            spans: in_order(draft.spans),
            notices,
        }
    }
}

/// Causes were added before their effects, and the sort is stable.
fn in_order(spans: Vec<Span>) -> Vec<Span> {
    let mut numbered: Vec<(usize, Span)> = spans.into_iter().enumerate().collect();
    numbered.sort_by_key(|(_, span)| span.start);
    let mut places = vec![0; numbered.len()];
    numbered.iter().enumerate().for_each(|(place, (index, _))| places[*index] = place);
    let renumber =
        |(_, span): (usize, Span)| Span { cause: span.cause.map(|cause| places[cause]), ..span };
    numbered.into_iter().map(renumber).collect()
}
