//! What a job or a step is allocated on one node.

use crate::node::NodeName;
use crate::resources::{DeviceSet, IndexSet, Resources};

/// Particular CPUs and devices of one node.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct ResourceIds {
    pub cpus: IndexSet,
    pub devices: Vec<DeviceSet>,
}

impl ResourceIds {
    /// Each set of devices keeps its place, even if it is emptied.
    pub fn without(&self, other: &Self) -> Self {
        self.combine(other, IndexSet::without)
    }

    /// What both have. Each set of devices keeps its place, even if it is emptied.
    pub fn within(&self, other: &Self) -> Self {
        self.combine(other, IndexSet::intersection)
    }

    fn combine(&self, other: &Self, by: fn(&IndexSet, &IndexSet) -> IndexSet) -> Self {
        let devices = self.devices.iter().map(|set| DeviceSet {
            indexes: by(&set.indexes, &other.named(&set.name)),
            ..set.clone()
        });
        Self { cpus: by(&self.cpus, &other.cpus), devices: devices.collect() }
    }

    /// The devices of this name, whatever their type.
    pub fn named(&self, name: &str) -> IndexSet {
        let sets = self.devices.iter().filter(|set| set.name == name);
        IndexSet::from_ranges(sets.flat_map(|set| set.indexes.ranges()).cloned())
    }
}

/// What a job or a step has on one node.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct NodeAllocation {
    pub node: NodeName,
    pub tasks: u32,
    /// For a step other than the primary, the memory is its own limit, and zero for none.
    pub resources: Resources,
    /// Empty in a run that was stored before CPUs were numbered.
    pub holding: ResourceIds,
}
