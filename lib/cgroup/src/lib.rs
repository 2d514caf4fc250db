//! The control groups that hold jobs and steps, on cgroups v1 and v2.
//!
//! craned surveys a [`NodeCgroups`] when it starts: where its groups go, and which controls work there.
//! A supervisor makes its step's [`StepCgroup`] on that site, and removes it when the step is over.
//! Where nothing works, a group is empty and all that is asked of it does nothing.

mod bpf;
mod compat;
mod devices;
mod group;
mod parents;
mod site;

use anyhow::Context;
use crane_model::node::Enforcement;
use crane_model::text::Printable;
use serde::{Deserialize, Serialize};

pub use self::compat::*;
pub use self::devices::check_deniable;
pub use self::group::StepCgroup;
pub use self::site::{CgroupOptions, CgroupParent, NodeCgroups};

/// One thing that the kernel can do with a group.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
enum Control {
    Memory,
    Swap,
    Cpus,
    Devices,
    Freezer,
    CpuTime,
}

impl Control {
    const ALL: [Self; 6] =
        [Self::Memory, Self::Swap, Self::Cpus, Self::Devices, Self::Freezer, Self::CpuTime];

    /// As `ccontrol show node` has it.
    fn name(self) -> &'static str {
        match self {
            Self::Memory => "memory",
            Self::Swap => "swap",
            Self::Cpus => Enforcement::CPU_PINNING,
            Self::Devices => Enforcement::DEVICE_ISOLATION,
            Self::Freezer => "freezer",
            Self::CpuTime => "accounting",
        }
    }

    /// The kernel's name for its controller.
    fn controller(self) -> &'static str {
        match self {
            Self::Memory | Self::Swap => "memory",
            Self::Cpus => "cpuset",
            Self::Devices => "devices",
            Self::Freezer => "freezer",
            Self::CpuTime => "cpuacct",
        }
    }

    /// The others are part of every v2 group.
    fn needs_enabling_on_v2(self) -> bool {
        matches!(self, Self::Memory | Self::Swap | Self::Cpus)
    }
}

/// Writes one of a group's files that cgroups-rs has no call for.
fn write(file: &std::path::Path, text: &str) -> anyhow::Result<()> {
    std::fs::write(file, text).with_context(|| format!("cannot write to {}", Printable(file)))
}
