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

/// How a spool holds the directory of each control. The first release would refuse the whole record
/// for a key that it does not know, so later controls have fields of their own.
pub(crate) mod stored_parents {
    use std::collections::BTreeMap;
    use std::path::PathBuf;

    use serde::{Deserialize, Deserializer, Serialize, Serializer};

    use super::Control;

    type Parents = BTreeMap<Control, PathBuf>;

    #[derive(Serialize, Deserialize)]
    struct Stored {
        parents: Parents,
        #[serde(skip_serializing_if = "Option::is_none")]
        processes_parent: Option<PathBuf>,
    }

    pub(crate) fn serialize<S: Serializer>(all: &Parents, output: S) -> Result<S::Ok, S::Error> {
        let mut parents = all.clone();
        Stored { processes_parent: parents.remove(&Control::Processes), parents }.serialize(output)
    }

    pub(crate) fn deserialize<'de, D: Deserializer<'de>>(input: D) -> Result<Parents, D::Error> {
        let Stored { mut parents, processes_parent } = Stored::deserialize(input)?;
        parents.extend(processes_parent.map(|path| (Control::Processes, path)));
        Ok(parents)
    }

    #[test]
    fn the_limit_on_processes_is_stored_beside_the_first_releases_controls() {
        let all =
            Parents::from([(Control::Memory, "/m".into()), (Control::Processes, "/p".into())]);
        let stored = serialize(&all, serde_json::value::Serializer).unwrap();
        assert_eq!(stored.to_string(), r#"{"parents":{"Memory":"/m"},"processes_parent":"/p"}"#);
        assert_eq!(deserialize(stored).unwrap(), all);
    }
}
