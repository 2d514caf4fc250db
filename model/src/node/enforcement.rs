//! Which resource limits a node can enforce, as craned reports them to the controller.

use crate::node::{Capabilities, Hardware};

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Enforcement {
    /// 1 or 2, or `None` where jobs run without cgroups.
    pub cgroup_version: Option<u32>,
    /// The number of host CPUs that craned can pin jobs to, or `None` if it cannot pin.
    pub host_cpus: Option<u32>,
    pub gaps: Vec<EnforcementGap>,
    /// `None` from a node that is too old to report any, which has [`Capabilities::IMPLIED`].
    pub capabilities: Option<Capabilities>,
    /// `None` from a node that is too old to report it. An inventory has what craned found at its
    /// start, and a fresh report then comes before the first health check.
    pub hardware: Option<Box<Hardware>>,
}

/// A limit that the node does not enforce, and the reason.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct EnforcementGap {
    pub what: String,
    pub why: String,
}

impl Enforcement {
    /// The name of the gap that means jobs can run on any CPU.
    pub const CPU_PINNING: &str = "cpus";
    /// The name of the gap that means jobs can open devices that are not allocated to them.
    pub const DEVICE_ISOLATION: &str = "devices";
    /// The name of the gap that means `MaxProcesses` has no effect.
    pub const PROCESS_LIMIT: &str = "processes";

    /// Whether a node that is configured with `node_cpus` has a real CPU for each.
    pub fn can_pin(host_cpus: u32, node_cpus: u32) -> bool {
        node_cpus <= host_cpus
    }

    /// Lists the gaps of a node configured with `node_cpus`, as `memory,swap (why); cpus (why)`.
    pub fn describe_gaps(&self, node_cpus: u32) -> String {
        let too_few = self.host_cpus.filter(|host| !Self::can_pin(*host, node_cpus));
        let unpinned = too_few.map(|host| EnforcementGap {
            what: Self::CPU_PINNING.to_owned(),
            why: format!("the node claims {node_cpus} CPUs and its host has {host}"),
        });
        let gaps: Vec<&EnforcementGap> = self.gaps.iter().chain(&unpinned).collect();
        let alike = gaps.chunk_by(|a, b| a.why == b.why).map(|gaps| {
            let names: Vec<&str> = gaps.iter().map(|gap| gap.what.as_str()).collect();
            format!("{} ({})", names.join(","), gaps[0].why)
        });
        alike.collect::<Vec<_>>().join("; ")
    }
}
