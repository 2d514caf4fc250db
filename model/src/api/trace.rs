//! What is noted of a job's way across hosts, beyond its history. No decision depends on any of it.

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
    /// By the controller's wall clock. A node's moments are worked back from the arrival of its
    /// report, so they are late by the time that took, and never early.
    pub at: Timestamp,
    pub kind: TraceKind,
}

#[derive(Clone, Debug, PartialEq)]
pub enum TraceKind {
    /// From now on. With no obstacle it is held.
    Waiting {
        obstacle: Option<PendingReason>,
    },
    /// It begins with the decision, and lasts through the commit until the link has the frame.
    Dispatched {
        step: StepId,
        node: NodeName,
        frame: FrameKey,
        took: Duration,
    },
    /// It begins with the frame's arrival at craned.
    Launched {
        step: StepId,
        node: NodeName,
        liftoff: LaunchTiming,
    },
    /// The supervisor now works by these.
    Revised {
        step: StepId,
        node: NodeName,
        terms: RunControl,
    },
    /// No process of the step is left on the node. Its supervisor, if that lived, says how long they ran.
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
    /// In the order in which they were noted. For an array's task, the array's waits come too.
    pub records: Vec<TraceRecord>,
    /// Why some may be missing.
    pub notices: Vec<String>,
}
