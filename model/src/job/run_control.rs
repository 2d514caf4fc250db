//! A running job's time limit, suspension and early end, and the timeouts for killing it.
//!
//! A `Duration` that stands for a point in time is a reading of the job's clock. That clock
//! measures elapsed time: it starts when the primary step launches, and stops while the job is
//! suspended.

use std::time::Duration;

use crate::job::{EndReason, TimeLimit};

/// The changeable state of a running job that its supervisors enforce. It is always sent whole, so
/// a supervisor that missed some revisions needs only the latest.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct RunControl {
    pub revision: u32,
    pub limit: TimeLimit,
    /// The limit includes overtime, which a supervisor does not take once it has sent a warning.
    pub has_overtime: bool,
    pub suspended: bool,
    pub cut: Option<EarlyEnd>,
    /// When the job's memory on some node first passed the part of its limit that `--mem-signal` names.
    pub memory_passed_at: Option<Duration>,
    /// The longest lead that any step's own warning has had. A node that shuts down waits that long, since
    /// the script's end takes the steps on other nodes with it.
    pub step_lead: Duration,
}

impl RunControl {
    pub fn new(limit: TimeLimit) -> Self {
        Self {
            revision: 0,
            limit,
            has_overtime: false,
            suspended: false,
            cut: None,
            memory_passed_at: None,
            step_lead: Duration::ZERO,
        }
    }

    pub fn end(&self) -> Option<Duration> {
        earliest(self.limit.duration(), self.cut.map(|cut| cut.at))
    }

    /// Why the job will end, if it lasts until [`Self::end`].
    pub fn cause(&self) -> EndReason {
        self.cut.map_or(EndReason::TimeLimit, |cut| cut.cause)
    }

    /// Brings the end forward to `grace` after `elapsed`. It never moves the end later.
    pub fn end_early(&mut self, cause: EndReason, grace: Duration, elapsed: Duration) {
        let at = self.end().map_or(elapsed + grace, |end| end.min(elapsed + grace));
        self.cut = Some(EarlyEnd { cause, grace, at, eviction: None });
    }

    /// As [`Self::end_early`], but it does nothing and returns false if the job would end sooner
    /// anyway, although it may run for `past_limit` beyond its limit. A job that is being cancelled or
    /// requeued keeps that cause.
    pub fn evict(
        &mut self,
        kind: Eviction,
        grace: Duration,
        elapsed: Duration,
        past_limit: Duration,
    ) -> bool {
        let (at, limit) =
            (elapsed + grace, self.limit.duration().map(|it| it.saturating_add(past_limit)));
        if !self.suspended
            && earliest(limit, self.cut.map(|cut| cut.at)).is_some_and(|end| end <= at)
        {
            return false;
        }
        let kept = self.cut.map(|cut| cut.cause);
        let kept = kept.filter(|it| matches!(it, EndReason::Cancelled | EndReason::Requeued));
        let (at, eviction) =
            (self.end().map_or(at, |end| end.min(at)), kept.is_none().then_some(kind));
        self.cut = Some(EarlyEnd { cause: kept.unwrap_or(kind.cause()), grace, at, eviction });
        true
    }

    pub fn eviction(&self) -> Option<Eviction> {
        self.cut?.eviction
    }
}

/// Why a job must leave a node that is going away.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Eviction {
    /// By `Evict=`.
    Requested,
    Shutdown,
}

impl Eviction {
    /// The cause with which the run ends. A daemon that knows nothing of evictions goes by this alone.
    pub fn cause(self) -> EndReason {
        match self {
            Self::Requested => EndReason::Preempted,
            Self::Shutdown => EndReason::NodeFailure,
        }
    }

    pub fn description(self) -> &'static str {
        match self {
            Self::Requested => "evicted",
            Self::Shutdown => "node shutdown",
        }
    }
}

/// An end before the time limit, as for a preemption or a graceful cancel. The limit itself is
/// unchanged.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct EarlyEnd {
    pub cause: EndReason,
    /// A running supervisor counts this from when it receives the change, so network delay does not
    /// shorten a warning's lead.
    pub grace: Duration,
    pub at: Duration,
    pub eviction: Option<Eviction>,
}

/// The cluster's settings for the end of a step.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct KillTimeouts {
    /// From the time limit to SIGTERM.
    pub over_time_limit: Duration,
    /// From SIGTERM to SIGKILL.
    pub kill_wait: Duration,
}

impl KillTimeouts {
    /// The latest time at which a job that reaches its limit at `end` is killed.
    pub fn killed_by(&self, end: jiff::Timestamp) -> jiff::Timestamp {
        end.checked_add(self.over_time_limit + self.kill_wait).unwrap_or(jiff::Timestamp::MAX)
    }
}

/// The earlier of two times, where `None` means never.
pub fn earliest<T: Ord>(a: Option<T>, b: Option<T>) -> Option<T> {
    a.into_iter().chain(b).min()
}
