//! A job's trace: timing records from each host, in more detail than its history. No scheduling
//! decision depends on them.

use std::time::Duration;

use jiff::Timestamp;

use crate::api::PendingReason;
use crate::job::{ExitInfo, JobId, RunControl};
use crate::node::{HookKind, NodeName};
use crate::step::StepId;
use crate::wire::{FrameKey, LaunchTiming};

#[derive(Clone, Debug, PartialEq)]
pub struct TraceRecord {
    pub job: JobId,
    pub run: u32,
    /// By the controller's wall clock. The time of an event on a node is calculated from when its
    /// report arrived, so it may be late by the network delay but is never early.
    pub at: Timestamp,
    pub kind: TraceKind,
}

#[derive(Clone, Debug, PartialEq)]
pub enum TraceKind {
    /// The job's pending reason from this time on, or `None` if it is held.
    Waiting {
        obstacle: Option<PendingReason>,
    },
    /// Starts at the scheduling decision, and lasts through the commit until the frame is handed to
    /// the node's connection.
    Dispatched {
        step: StepId,
        node: NodeName,
        frame: FrameKey,
        took: Duration,
    },
    /// Starts when the frame arrives at craned.
    Launched {
        step: StepId,
        node: NodeName,
        liftoff: LaunchTiming,
    },
    /// The supervisor has applied a new [`RunControl`].
    Revised {
        step: StepId,
        node: NodeName,
        terms: RunControl,
    },
    /// No process of the step is left on the node. `lasted` is how long they ran, or `None` if the
    /// supervisor was lost.
    Finished {
        step: StepId,
        node: NodeName,
        verdict: ExitInfo,
        lasted: Option<Duration>,
    },
    HookEnded {
        hook: HookKind,
        node: NodeName,
        failure: Option<String>,
    },
}

#[derive(Clone, Debug, PartialEq)]
pub struct TraceRequest {
    pub job: JobId,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Trace {
    /// The name of the controller's host.
    pub controller: String,
    /// In the order in which they were recorded. An array task's trace includes the array's pending
    /// reasons.
    pub records: Vec<TraceRecord>,
    /// Explains why records may be missing.
    pub notices: Vec<String>,
}
