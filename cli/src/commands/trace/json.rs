//! A timeline as an array of spans.

use std::io::{self, Write};

use crane_model::text::PrintableJson;
use serde_json::{Value, json};

use super::span::Span;
use super::timeline::Timeline;

pub(super) fn write(timeline: &Timeline, out: &mut impl Write) -> io::Result<()> {
    writeln!(out, "{:#}", PrintableJson(timeline.spans.iter().map(object).collect::<Value>()))
}

pub(super) fn object(span: &Span) -> Value {
    let always = [
        ("name", json!(span.name)),
        ("host", json!(span.host)),
        ("start_us", json!(span.start.as_microsecond())),
        ("duration_us", json!(span.duration.as_micros() as u64)),
    ];
    (always.into_iter())
        .chain(span.frame.map(|frame| ("frame", json!(frame.to_string()))))
        .chain([("run", json!(span.run))])
        .chain(span.step.map(|step| ("step", json!(step.to_string()))))
        .chain([("text", json!(span.text))])
        .chain(span.attributes.iter().cloned())
        .collect()
}
