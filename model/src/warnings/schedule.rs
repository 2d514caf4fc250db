//! The rule that says whether a warning is armed, and when it is due.
//!
//! Supervisors act on [`Warning::plan`], and the controller and the commands show its answer.

use std::time::Duration;

use crate::job::{RunControl, TimeLimit, earliest};
use crate::warnings::SignalSpec;

/// A warning and what has become of it in one step. Moments are readings of the job's clock.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Warning {
    pub spec: SignalSpec,
    /// It is the step's own `--signal`, not the job's.
    pub own: bool,
    /// The last plan gave it a due time.
    pub armed: bool,
    /// When it was last sent, or when the step started, if that was too late for it.
    pub spent_at: Option<Duration>,
}

/// The stretch of the job's clock that a warning follows: the job's, or one step's.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct ClockInterval {
    pub start: Duration,
    pub end: Option<Duration>,
    /// The end has been brought forward.
    pub cut: bool,
}

impl ClockInterval {
    pub fn of_job(terms: &RunControl) -> Self {
        Self { start: Duration::ZERO, end: terms.end(), cut: terms.cut.is_some() }
    }

    pub fn of_step(terms: &RunControl, start: Duration, limit: Option<TimeLimit>) -> Self {
        let own_end = limit.and_then(TimeLimit::duration).map(|limit| start + limit);
        Self { start, end: earliest(own_end, terms.end()), cut: terms.cut.is_some() }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum WarningSchedule {
    /// Armed. A moment in the past means at once.
    Due(Duration),
    /// Sent, and the end has not moved far enough to send it again.
    Spent,
    NoLimit,
    LeadExceedsLimit,
}

impl WarningSchedule {
    pub fn due(self) -> Option<Duration> {
        match self {
            Self::Due(due) => Some(due),
            _ => None,
        }
    }
}

impl Warning {
    pub fn new(spec: SignalSpec, own: bool) -> Self {
        Self { spec, own, armed: false, spent_at: None }
    }

    pub fn plan(&self, interval: ClockInterval) -> WarningSchedule {
        let due = interval.end.and_then(|end| end.checked_sub(self.spec.lead.duration()));
        match (due.filter(|due| *due >= interval.start), self.spent_at) {
            (Some(due), Some(spent_at)) if due > spent_at => WarningSchedule::Due(due),
            (_, Some(_)) => WarningSchedule::Spent,
            (Some(due), None) => WarningSchedule::Due(due),
            (None, None) if interval.end.is_none() => WarningSchedule::NoLimit,
            // A warning once promised is never dropped, and a cut end is always announced.
            (None, None) if self.armed || interval.cut => WarningSchedule::Due(interval.start),
            (None, None) => WarningSchedule::LeadExceedsLimit,
        }
    }

    /// What the submitter should be told of a new warning, if it will not work in the usual way.
    pub fn notice(&self, interval: ClockInterval) -> Option<String> {
        let what = match self.plan(interval) {
            WarningSchedule::NoLimit => {
                "is not armed: there is no time limit (set one with --time)"
            }
            WarningSchedule::LeadExceedsLimit => {
                "is not armed: its lead is longer than the time limit"
            }
            WarningSchedule::Due(due) if due == interval.start && !interval.cut => {
                "is due at once: its lead equals the time limit"
            }
            WarningSchedule::Due(_) | WarningSchedule::Spent => return None,
        };
        Some(format!("--signal={} {what}", self.spec))
    }
}
