//! The message that starts a step on a node.

use std::ffi::OsString;
use std::path::PathBuf;
use std::time::Duration;

use jiff::Timestamp;

use crate::job::{ArraySlice, ArraySpec, KillTimeouts, Payload, RunControl, TimeLimit, User};
use crate::node::NodeName;
use crate::resources::{CgroupLimits, Gres, MemoryRequest, NodeAllocation, TaskGeometry};
use crate::step::{Program, StepRole};
use crate::warnings::SignalSpec;

/// All that a supervisor needs to run its part of a step.
#[derive(Clone, Debug, PartialEq)]
pub struct StepLaunch {
    /// The node that it is meant for. An older controller does not say.
    pub node: Option<NodeName>,
    pub role: StepRole,
    pub user: User,
    pub job: TaskJobInfo,
    /// The job's warnings.
    pub signals: Vec<SignalSpec>,
    /// Those of them that have been sent and are not due again.
    pub spent_signals: Vec<SignalSpec>,
    /// The job's limit, if this run's was shortened to fit a deadline or a reservation. Warnings
    /// that it allowed are still owed.
    pub full_limit: Option<TimeLimit>,
    pub own_signals: Vec<SignalSpec>,
    pub own_limit: Option<TimeLimit>,
    pub terms: RunControl,
    pub patience: KillTimeouts,
    /// The job's clock, never ahead of the truth. `None` tells this supervisor to start the clock.
    pub elapsed: Option<Duration>,
    /// The step's nodes, in the order of their tasks' ranks.
    pub layout: Vec<NodeAllocation>,
    pub cpus_per_task: Option<u32>,
    /// What the step asked of devices or, if nothing, what it has of the job's request.
    pub gres: Gres,
    pub fence: CgroupLimits,
    pub program: Program,
    pub payload: Payload,
}

impl StepLaunch {
    /// Accounts for time that the launch spent waiting on the way.
    pub fn delay(&mut self, by: Duration) {
        if let Some(elapsed) = self.elapsed.as_mut().filter(|_| !self.terms.suspended) {
            *elapsed += by;
        }
    }
}

/// What tasks are told of their job.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct TaskJobInfo {
    pub cluster: String,
    pub name: OsString,
    pub partition: String,
    pub account: String,
    pub shape: TaskGeometry,
    pub memory: MemoryRequest,
    pub gres: Gres,
    pub shares: Vec<NodeAllocation>,
    pub submit_dir: PathBuf,
    pub submit_host: String,
    /// This job's task, and the whole array.
    pub array_task: Option<ArraySlice>,
    pub array: Option<ArraySpec>,
    pub reservation: String,
    pub qos: String,
    pub started_at: Option<Timestamp>,
}
