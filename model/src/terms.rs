//! The terms under which a job runs, and the causes that end it.
//!
//! Every `Duration` that names a moment here is a reading of the job's clock, which starts when
//! the primary step launches and stops while the job is suspended.

use std::time::Duration;

use crate::Limit;

/// Everything about a running job that can change and that its supervisors must know. It is sent
/// whole, so a supervisor that missed some revisions needs only the last.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Terms {
    pub revision: u32,
    pub limit: Limit,
    pub suspended: bool,
    pub cut: Option<Cut>,
}

impl Terms {
    pub fn new(limit: Limit) -> Self {
        Self { revision: 0, limit, suspended: false, cut: None }
    }

    pub fn end(&self) -> Option<Duration> {
        earliest(self.limit.duration(), self.cut.map(|cut| cut.at))
    }

    /// Why the job will end, if it lasts until [`Self::end`].
    pub fn cause(&self) -> Cause {
        self.cut.map_or(Cause::TimeLimit, |cut| cut.cause)
    }

    /// Brings the end forward to `grace` after `elapsed`. It never moves the end later.
    pub fn cut_short(&mut self, cause: Cause, grace: Duration, elapsed: Duration) {
        let at = self.end().map_or(elapsed + grace, |end| end.min(elapsed + grace));
        self.cut = Some(Cut { cause, grace, at });
    }
}

/// An end brought forward without changing the limit.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Cut {
    pub cause: Cause,
    /// A running supervisor counts this from when it hears, so no lead is lost on the way.
    pub grace: Duration,
    pub at: Duration,
}

/// Why a step or a job is ending. The cause, not the exit code, decides the final state.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Cause {
    /// The tasks ended by themselves.
    Exited,
    TimeLimit,
    /// The step's own `--time`, which leaves the job running.
    StepTimeLimit,
    Cancelled,
    LaunchFailure,
    SupervisorLost,
    NodeFailure,
    Preempted,
    Requeued,
    /// It could no longer have ended by its deadline, and never started.
    Deadline,
}

impl Cause {
    pub fn is_failure(self) -> bool {
        matches!(self, Self::LaunchFailure | Self::SupervisorLost | Self::NodeFailure)
    }
}

/// The cluster's settings for the end of a step.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Patience {
    /// From the time limit to SIGTERM.
    pub over_time_limit: Duration,
    /// From SIGTERM to SIGKILL.
    pub kill_wait: Duration,
}

impl Patience {
    /// When a job that reaches its limit at `end` is gone for certain.
    pub fn killed_by(&self, end: jiff::Timestamp) -> jiff::Timestamp {
        end.checked_add(self.over_time_limit + self.kill_wait).unwrap_or(jiff::Timestamp::MAX)
    }
}

/// The earlier of two moments, where `None` is never.
pub fn earliest<T: Ord>(a: Option<T>, b: Option<T>) -> Option<T> {
    a.into_iter().chain(b).min()
}
