//! A step as the user submitted it.

use std::ffi::OsString;

use crate::job::TimeLimit;
use crate::resources::{Gres, MemoryRequest, TaskGeometry};
use crate::step::Program;
use crate::text::HostList;
use crate::warnings::SignalSpec;

#[derive(Clone, Debug, Default, PartialEq)]
pub struct StepSpec {
    pub name: OsString,
    /// What is not stated comes from the job.
    pub shape: TaskGeometry,
    pub required_nodes: HostList,
    pub excluded_nodes: HostList,
    /// The step's own limit, counted from its launch.
    pub limit: Option<TimeLimit>,
    /// The step's own warnings. It gets the job's as well.
    pub signals: Vec<SignalSpec>,
    /// Shares CPUs with the job's other steps instead of waiting for them.
    pub overlap: bool,
    /// Is confined to the CPUs that it holds, instead of to all of the job's.
    pub exact: bool,
    /// The step's own limit.
    pub memory: MemoryRequest,
    /// A step that wants nothing sees all of the job's devices, and holds none.
    pub gres: Gres,
    pub program: Program,
}
