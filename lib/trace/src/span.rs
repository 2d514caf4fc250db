//! A span as a line of the log.

use std::ffi::OsStr;
use std::fmt::{self, Write};
use std::time::Duration;

use crane_model::node::NodeName;
use crane_model::step::StepKey;
use crane_model::text::Printable;
use crane_model::wire::FrameKey;

/// In characters, after escaping.
const MAX_TEXT_LENGTH: usize = 200;

/// The span's name and frame key come first and users' text last, so truncating the line never
/// removes the key.
pub struct Span(String);

impl Span {
    pub fn new(name: &str, frame: FrameKey, step: StepKey, node: &NodeName) -> Self {
        let StepKey { job, run, step } = step;
        Self(format!("{name} {frame:#} job={job} run={run} step={step} node={node}"))
    }

    pub fn took(self, time: Duration) -> Self {
        self.with("duration_us", time.as_micros())
    }

    /// Adds a value without escaping. Use [`Self::text`] for anything that a user chose.
    pub fn with(mut self, key: &str, value: impl fmt::Display) -> Self {
        write!(self.0, " {key}={value}").ok();
        self
    }

    /// Adds a user's text, escaped so that it cannot close its quotes or look like another key.
    pub fn text(self, key: &str, text: impl AsRef<OsStr>) -> Self {
        let text = Printable(text).to_string().replace('"', r"\x22").replace('=', r"\x3d");
        match text.char_indices().nth(MAX_TEXT_LENGTH) {
            Some((end, _)) => self.with(key, format_args!("\"{}…\"", &text[..end])),
            None => self.with(key, format_args!("\"{text}\"")),
        }
    }

    pub fn log(self) {
        tracing::info!("{}", self.0);
    }
}
