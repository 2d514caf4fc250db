//! The cgroup features that Crane uses, and the kernel's controller for each.

use anyhow::Context;
use crane_model::node::Enforcement;
use crane_model::text::Printable;
use serde::{Deserialize, Serialize};

/// A cgroup feature that may or may not work on a node.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub(crate) enum Control {
    Memory,
    Swap,
    Cpus,
    Devices,
    Freezer,
    CpuTime,
    Processes,
}

impl Control {
    pub(crate) const ALL: [Self; 7] = [
        Self::Memory,
        Self::Swap,
        Self::Cpus,
        Self::Devices,
        Self::Freezer,
        Self::CpuTime,
        Self::Processes,
    ];

    /// The name that `ccontrol show node` prints.
    pub(crate) fn name(self) -> &'static str {
        match self {
            Self::Memory => "memory",
            Self::Swap => "swap",
            Self::Cpus => Enforcement::CPU_PINNING,
            Self::Devices => Enforcement::DEVICE_ISOLATION,
            Self::Freezer => "freezer",
            Self::CpuTime => "accounting",
            Self::Processes => Enforcement::PROCESS_LIMIT,
        }
    }

    /// The kernel's name for its controller.
    pub(crate) fn controller(self) -> &'static str {
        match self {
            Self::Memory | Self::Swap => "memory",
            Self::Cpus => "cpuset",
            Self::Devices => "devices",
            Self::Freezer => "freezer",
            Self::CpuTime => "cpuacct",
            Self::Processes => "pids",
        }
    }

    /// Whether the controller must be listed in `cgroup.subtree_control`. Every v2 cgroup has the
    /// other features.
    pub(crate) fn needs_enabling_on_v2(self) -> bool {
        matches!(self, Self::Memory | Self::Swap | Self::Cpus | Self::Processes)
    }
}

/// Writes a cgroup file that cgroups-rs has no method for.
pub(crate) fn write(file: &std::path::Path, text: &str) -> anyhow::Result<()> {
    std::fs::write(file, text).with_context(|| format!("cannot write to {}", Printable(file)))
}
