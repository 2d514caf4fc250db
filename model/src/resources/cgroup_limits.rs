//! What a step may use on one node, for the kernel to enforce there.

use std::path::PathBuf;

use crate::resources::{Device, IndexSet, Memory};

/// The default enforces nothing.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct CgroupLimits {
    /// How many CPUs the node is configured with. CPU indexes count from 0 up to this.
    pub node_cpus: u32,
    /// Empty if the job is not tied to particular CPUs.
    pub job_cpus: IndexSet,
    /// Some or all of the job's.
    pub step_cpus: IndexSet,
    pub job_memory: Option<Memory>,
    /// Only if the step has a limit of its own.
    pub step_memory: Option<Memory>,
    /// The files of the node's devices that are not the step's.
    pub denied_devices: Vec<PathBuf>,
    /// All of the node's GPUs. Those that are denied change the numbers that the others go by.
    pub node_gpus: Vec<Device>,
}
