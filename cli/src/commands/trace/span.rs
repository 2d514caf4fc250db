//! A span, which is one timed entry of a trace, and the list in which spans are collected.

use std::time::Duration;

use crane_model::step::StepId;
use crane_model::text::Printable;
use crane_model::wire::FrameKey;
use jiff::Timestamp;
use serde_json::Value;

#[derive(Clone)]
pub(super) struct Span {
    pub name: &'static str,
    pub host: String,
    pub start: Timestamp,
    /// Zero for an instant.
    pub duration: Duration,
    pub frame: Option<FrameKey>,
    pub run: u32,
    pub step: Option<StepId>,
    /// May contain users' text, with control characters escaped.
    pub text: String,
    pub attributes: Vec<(&'static str, Value)>,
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
        let (duration, attributes) = (Duration::ZERO, Vec::new());
        Self {
            name,
            host,
            start,
            duration,
            frame: None,
            run,
            step: None,
            text,
            attributes,
            cause: None,
        }
    }

    pub(super) fn attribute(mut self, key: &'static str, value: impl Into<Value>) -> Self {
        self.attributes.push((key, value.into()));
        self
    }

    pub(super) fn end(&self) -> Timestamp {
        self.start.checked_add(self.duration).unwrap_or(Timestamp::MAX)
    }

    /// If `end` is before the start, the span becomes an instant.
    pub(super) fn set_end(&mut self, end: Timestamp) {
        self.duration = end.duration_since(self.start).try_into().unwrap_or_default();
    }
}

/// The spans so far, in the order in which they were added.
pub(super) struct SpanList {
    /// The name of the controller's host.
    pub controller: String,
    pub spans: Vec<Span>,
}

impl SpanList {
    /// Moves the span so that it starts no sooner than its cause, and returns its index.
    pub(super) fn add(&mut self, mut span: Span, cause: Option<usize>) -> usize {
        span.start = cause.map_or(span.start, |cause| span.start.max(self.spans[cause].start));
        self.spans.push(Span { cause, ..span });
        self.spans.len() - 1
    }

    /// Makes an effect start strictly after its cause. One that was added first would otherwise win a tie.
    pub(super) fn move_after(&mut self, effect: Option<usize>, cause: Option<usize>) {
        let Some((effect, cause)) = effect.zip(cause) else { return };
        let earliest = self.spans[cause].start.saturating_add(Duration::from_micros(1));
        let start = &mut self.spans[effect].start;
        *start = earliest.map_or(*start, |earliest| earliest.max(*start));
    }

    /// As [`Self::add`], for a span that cannot start until its cause has ended.
    pub(super) fn add_after_end(&mut self, mut span: Span, cause: Option<usize>) -> usize {
        span.start = cause.map_or(span.start, |cause| span.start.max(self.spans[cause].end()));
        self.add(span, cause)
    }
}
