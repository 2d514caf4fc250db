//! One timed event of a job, and the list that collects such events.

use std::time::Duration;

use crane_model::{FrameKey, Printable, StepId};
use jiff::Timestamp;
use serde_json::Value;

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
