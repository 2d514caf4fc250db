//! A supervisor's reports on its step.

use std::time::Duration;

use crate::job::{EndReason, ExitInfo, RunControl};
use crate::step::{StepKey, StepProgress};
use crate::warnings::{Delivery, Warning};
use crate::wire::FrameKey;

/// The whole state of one supervisor, sent on every change. A later one replaces all before it.
#[derive(Clone, Debug, PartialEq)]
pub struct StepStatus {
    pub progress: StepProgress,
    /// `None` when craned speaks for a supervisor that is gone.
    pub timing: Option<StepTiming>,
    /// The node's monotonic clock when this was true.
    pub taken: Duration,
}

impl StepStatus {
    pub fn failed(cause: EndReason, detail: impl Into<String>, taken: Duration) -> Self {
        Self {
            progress: StepProgress::Finished(ExitInfo::without_exit(cause, detail)),
            timing: None,
            taken,
        }
    }
}

#[derive(Clone, Debug, PartialEq)]
pub struct StepTiming {
    /// The terms that the supervisor works by.
    pub terms: RunControl,
    /// The job's clock when the status was taken.
    pub elapsed: Duration,
    /// The job's clock when the end began.
    pub end_began: Option<Duration>,
    /// The job's clock when the step launched.
    pub origin: Duration,
    pub warnings: Vec<Warning>,
    /// Every delivery so far, oldest first.
    pub deliveries: Vec<Delivery>,
    /// For the trace.
    pub liftoff: Option<LaunchTiming>,
}

/// A status as craned passes it on.
#[derive(Clone, Debug, PartialEq)]
pub struct StepReport {
    pub step: StepKey,
    pub progress: StepProgress,
    pub timing: Option<StepTiming>,
    /// How long ago this was true. Only lengths of time cross hosts.
    pub age: Duration,
}

/// How a launch went on its node. Each length of time begins where the last one ends.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct LaunchTiming {
    pub frame: FrameKey,
    /// From the frame's arrival at craned until a supervisor had it.
    pub relay: Duration,
    /// Until the tasks were running, or had failed to.
    pub setup: Duration,
    /// Until the status that carries this was taken.
    pub since: Duration,
}
