//! The rule that says whether a warning is armed, and when it is due.
//!
//! Supervisors act on [`Warning::plan`], and the controller and the commands display the same
//! result.

use std::time::Duration;

use crate::job::{RunControl, TimeLimit, earliest};
use crate::warnings::SignalSpec;

/// A warning's state in one step. Times are readings of the job's clock.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Warning {
    pub spec: SignalSpec,
    /// The warning comes from the step's own `--signal`, and not the job's.
    pub own: bool,
    /// The warning had a due time when it was last scheduled.
    pub armed: bool,
    /// When the warning was last sent. For a step that started after it was due, when the step
    /// started.
    pub spent_at: Option<Duration>,
}

/// The start and end, on the job's clock, of the job or step that a warning belongs to.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct ClockInterval {
    pub start: Duration,
    pub end: Option<Duration>,
    /// The end was brought forward, as by a preemption or a graceful cancel.
    pub cut: bool,
    pub memory_passed_at: Option<Duration>,
}

impl ClockInterval {
    pub fn of_job(terms: &RunControl) -> Self {
        Self::of_step(terms, Duration::ZERO, None)
    }

    pub fn of_step(terms: &RunControl, start: Duration, limit: Option<TimeLimit>) -> Self {
        let own_end = limit.and_then(TimeLimit::duration).map(|limit| start + limit);
        let (end, cut) = (earliest(own_end, terms.end()), terms.cut.is_some());
        Self { start, end, cut, memory_passed_at: terms.memory_passed_at }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum WarningSchedule {
    /// Armed, and due at this time. A time in the past means at once.
    Due(Duration),
    /// Sent, and the end has not moved far enough to send it again.
    Spent,
    NoLimit,
    LeadExceedsLimit,
    /// A warning of memory, of which the job has not yet used enough.
    AwaitsMemory,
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
        if self.spec.memory_percent.is_some() {
            return match (self.spent_at, interval.memory_passed_at) {
                (Some(_), _) => WarningSchedule::Spent,
                (None, passed) => {
                    passed.map_or(WarningSchedule::AwaitsMemory, WarningSchedule::Due)
                }
            };
        }
        let due = interval.end.and_then(|end| end.checked_sub(self.spec.lead.duration()));
        match (due.filter(|due| *due >= interval.start), self.spent_at) {
            (Some(due), Some(spent_at)) if due > spent_at => WarningSchedule::Due(due),
            (_, Some(_)) => WarningSchedule::Spent,
            (Some(due), None) => WarningSchedule::Due(due),
            (None, None) if interval.end.is_none() => WarningSchedule::NoLimit,
            // A warning that was once armed is never dropped, and an early end always gets its
            // warnings.
            (None, None) if self.armed || interval.cut => WarningSchedule::Due(interval.start),
            (None, None) => WarningSchedule::LeadExceedsLimit,
        }
    }

    /// A message for the submitter if a new warning will never be sent, or will be sent at once.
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
            WarningSchedule::Due(_) | WarningSchedule::Spent | WarningSchedule::AwaitsMemory => {
                return None;
            }
        };
        Some(format!("--signal={} {what}", self.spec))
    }
}
