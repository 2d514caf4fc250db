//! Counts of one node's resources. Jobs are planned by count, and get particular CPUs and devices
//! only when they start.

use crane_model::resources::{DeviceSet, MAX_DEVICE_KINDS, Memory, ResourceIds, Resources};

use crate::core::pool::Amount;

/// How many devices there are of each of a node's kinds, in the node's order of kinds.
pub(crate) type DeviceCounts = [u32; MAX_DEVICE_KINDS];

pub(crate) const NO_DEVICES: DeviceCounts = [0; MAX_DEVICE_KINDS];

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub(crate) struct ResourceCounts {
    pub cpus: u32,
    pub memory: Memory,
    pub devices: DeviceCounts,
}

impl ResourceCounts {
    /// `kinds` has an entry for each of the node's kinds of device.
    pub(crate) fn new(Resources { cpus, memory }: Resources, kinds: &[DeviceSet]) -> Self {
        let count = |kind: usize| kinds.get(kind).map_or(0, |set| set.indexes.len());
        Self { cpus, memory, devices: std::array::from_fn(count) }
    }

    pub(crate) fn resources(self) -> Resources {
        Resources { cpus: self.cpus, memory: self.memory }
    }

    /// Chooses this many CPUs and devices from `free`, lowest index first.
    pub(crate) fn pick(self, free: &ResourceIds) -> ResourceIds {
        let taken = free.devices.iter().zip(self.devices).filter(|(_, count)| *count > 0);
        let devices = taken
            .map(|(set, count)| DeviceSet { indexes: set.indexes.lowest(count), ..set.clone() });
        ResourceIds { cpus: free.cpus.lowest(self.cpus), devices: devices.collect() }
    }

    fn combine_devices(&mut self, other: &DeviceCounts, by: impl Fn(u32, u32) -> u32) {
        if *other != NO_DEVICES {
            self.devices = std::array::from_fn(|kind| by(self.devices[kind], other[kind]));
        }
    }
}

impl Amount for ResourceCounts {
    fn add(&mut self, other: &Self) {
        self.cpus = self.cpus.saturating_add(other.cpus);
        self.memory.0 = self.memory.0.saturating_add(other.memory.0);
        self.combine_devices(&other.devices, u32::saturating_add);
    }

    fn subtract(&mut self, other: &Self) {
        self.cpus = self.cpus.saturating_sub(other.cpus);
        self.memory.0 = self.memory.0.saturating_sub(other.memory.0);
        self.combine_devices(&other.devices, u32::saturating_sub);
    }

    fn smaller(self, other: Self) -> Self {
        Self {
            cpus: self.cpus.min(other.cpus),
            memory: self.memory.min(other.memory),
            devices: std::array::from_fn(|kind| self.devices[kind].min(other.devices[kind])),
        }
    }
}
