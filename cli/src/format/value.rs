//! A field of a listing, and its value as text or as JSON.

use std::cmp::Ordering;
use std::ffi::OsStr;
use std::time::Duration;

use crane_model::{ClockTime, Limit, LocalTime, Printable};
use jiff::Timestamp;
use serde_json::json;

pub(crate) struct Field<Row> {
    /// Its JSON key. Formats take it too, in any letter case and without the underscores.
    pub key: &'static str,
    /// Its header in cacct and its key in `ccontrol show`, then other names for it.
    pub names: &'static [&'static str],
    /// Its header in cqueue and cinfo.
    pub header: &'static str,
    /// Its `%` letter under the `c` name and under the `s` name, or a space.
    pub letters: (char, char),
    pub get: fn(&Row) -> Value,
}

pub(crate) enum Value {
    Text(String),
    Number(u64),
    Signed(i64),
    Moment(Timestamp),
    /// A moment that is shown to the millisecond.
    Instant(Timestamp),
    Length(Duration),
    /// A length that is shown to the millisecond while it is under an hour, as sacct does.
    CpuTime(Duration),
    /// Shown in KiB.
    Bytes(u64),
    /// `null` in JSON, and this word in text.
    Missing(&'static str),
}

impl Value {
    pub(crate) fn shown(value: impl ToString) -> Self {
        Self::Text(value.to_string())
    }

    /// JSON can hold any text as it is, but not other bytes.
    pub(crate) fn bytes(text: impl AsRef<OsStr>) -> Self {
        let text = text.as_ref();
        text.to_str().map_or_else(|| Self::shown(Printable(text)), Self::shown)
    }

    pub(crate) fn list(items: impl IntoIterator<Item = impl ToString>) -> Self {
        Self::Text(items.into_iter().map(|item| item.to_string()).collect::<Vec<_>>().join(","))
    }

    pub(crate) fn moment(moment: Option<Timestamp>) -> Self {
        moment.map_or(Self::Missing("Unknown"), Self::Moment)
    }

    pub(crate) fn limit(limit: Limit) -> Self {
        limit.duration().map_or(Self::Missing("UNLIMITED"), Self::Length)
    }

    /// `compact` drops the leading zeros of a length of time, as squeue does.
    pub(crate) fn text(&self, compact: bool) -> String {
        match self {
            Self::Text(text) => Printable(text).to_string(),
            Self::Number(number) => number.to_string(),
            Self::Signed(number) => number.to_string(),
            Self::Moment(moment) => super::time_format::show_moment(*moment),
            Self::Instant(moment) => format!("{:#}", LocalTime(*moment)),
            Self::Length(length) if compact => format!("{:#}", ClockTime(*length)),
            Self::Length(length) => ClockTime(*length).to_string(),
            Self::CpuTime(time) => match time.as_secs() {
                seconds @ ..3600 if !time.is_zero() => {
                    format!("{:02}:{:02}.{:03}", seconds / 60, seconds % 60, time.subsec_millis())
                }
                _ => ClockTime(*time).to_string(),
            },
            Self::Bytes(bytes) => format!("{}K", bytes >> 10),
            Self::Missing(word) => (*word).to_owned(),
        }
    }

    /// What is missing comes last, and digits in a text count as numbers: `n2` is before `n10`.
    pub(crate) fn compare(&self, other: &Self) -> Ordering {
        match (self, other) {
            (Self::Missing(a), Self::Missing(b)) => a.cmp(b),
            (Self::Missing(_), _) => Ordering::Greater,
            (_, Self::Missing(_)) => Ordering::Less,
            (Self::Signed(a), Self::Signed(b)) => a.cmp(b),
            (Self::Length(a), Self::Length(b)) | (Self::CpuTime(a), Self::CpuTime(b)) => a.cmp(b),
            _ => pieces(&self.text(false)).cmp(pieces(&other.text(false))),
        }
    }

    /// Moments are RFC 3339 in UTC, and lengths of time are seconds.
    pub(crate) fn json(&self) -> serde_json::Value {
        match self {
            Self::Text(text) => json!(text),
            Self::Number(number) | Self::Bytes(number) => json!(number),
            Self::Signed(number) => json!(number),
            Self::Moment(moment) | Self::Instant(moment) => json!(format!("{moment:.6}")),
            Self::Length(length) | Self::CpuTime(length) => json!(length.as_millis() as f64 / 1e3),
            Self::Missing(_) => json!(null),
        }
    }
}

/// Runs of digits, each after its length, and the other bytes one by one.
fn pieces(text: &str) -> impl Iterator<Item = (usize, &[u8])> {
    let runs = text.as_bytes().chunk_by(|a, b| a.is_ascii_digit() && b.is_ascii_digit());
    runs.map(|run| (if run[0].is_ascii_digit() { run.len() } else { usize::MAX }, run))
}

// Derived, it would ask the same of `Row`.
impl<Row> Clone for Field<Row> {
    fn clone(&self) -> Self {
        Self { ..*self }
    }
}

impl<Row> Field<Row> {
    pub(crate) fn named<'a>(fields: &'a [Self], name: &str) -> Option<&'a Self> {
        let bare = name.replace('_', "");
        fields.iter().find(|field| {
            field.key.replace('_', "").eq_ignore_ascii_case(&bare)
                || field.names.iter().any(|name| name.eq_ignore_ascii_case(&bare))
        })
    }
}

pub(crate) fn to_json<Row>(fields: &[Field<Row>], row: &Row) -> serde_json::Value {
    let fields = fields.iter().filter(|field| !field.key.is_empty());
    fields.map(|field| (field.key.to_owned(), (field.get)(row).json())).collect()
}

/// `key [names] "HEADER" (letters) => value`. A field with an empty key is left out of JSON, because
/// it only restates others.
macro_rules! fields {
    ($row:ident: $($key:literal $names:tt $header:literal $letters:tt => $value:expr;)*) => {
        &[$(Field { key: $key, names: &$names, header: $header, letters: $letters, get: |#[allow(unused_variables, reason = "some fields are constant")] $row| $value }),*]
    };
}
pub(crate) use fields;
