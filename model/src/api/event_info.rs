//! A job's events and trace records, as commands see them.

use jiff::Timestamp;

use crate::api::{Label, OpenEnum, Trace, TraceKind, TraceRecord};
use crate::job::{Event, EventKind};

/// One entry of a job's history or, with [`TraceKind`], of its trace.
#[derive(Clone, Debug, PartialEq)]
pub struct EventInfo<Kind = EventKind> {
    pub at: Timestamp,
    pub run: u32,
    /// `None` for a kind that this version does not know.
    pub kind: Option<Kind>,
    /// Describes the unknown kind or, if `kind` is set, the unknown state or reason for which `kind`
    /// holds a stand-in.
    pub label: Option<Box<Label>>,
}

impl<Kind> EventInfo<Kind> {
    /// Pairs the state or reason inside `kind` with its label.
    pub fn labelled<T>(&self, value: T) -> OpenEnum<T> {
        OpenEnum { value, label: self.label.clone() }
    }
}

impl From<Event> for EventInfo {
    fn from(Event { at, run, kind }: Event) -> Self {
        Self { at, run, kind: Some(kind), label: None }
    }
}

/// A [`Trace`] whose records may be of kinds that this version does not know.
#[derive(Clone, Debug, PartialEq)]
pub struct TraceInfo {
    /// The name of the controller's host.
    pub controller: String,
    pub records: Vec<EventInfo<TraceKind>>,
    /// Why some records may be missing.
    pub notices: Vec<String>,
}

impl From<Trace> for TraceInfo {
    fn from(Trace { controller, records, notices }: Trace) -> Self {
        let records = records.into_iter().map(|TraceRecord { at, run, kind, .. }| EventInfo {
            at,
            run,
            kind: Some(kind),
            label: None,
        });
        Self { controller, records: records.collect(), notices }
    }
}
