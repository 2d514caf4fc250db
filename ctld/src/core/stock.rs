//! Amounts of all that one node has. Jobs are planned by amounts, and get indexes when they start.

use std::ops::{AddAssign, SubAssign};

use crane_model::{DeviceSet, Holding, MOST_DEVICE_KINDS, Memory, Resources};

/// How many devices of each of a node's kinds, in the node's order.
pub(super) type DeviceCounts = [u32; MOST_DEVICE_KINDS];

pub(super) const NO_DEVICES: DeviceCounts = [0; MOST_DEVICE_KINDS];

#[derive(Clone, Copy, Debug, Default)]
pub(super) struct Stock {
    pub cpus: u32,
    pub memory: Memory,
    pub devices: DeviceCounts,
}

impl Stock {
    /// `kinds` has an entry for each of the node's kinds.
    pub(super) fn new(Resources { cpus, memory }: Resources, kinds: &[DeviceSet]) -> Self {
        let count = |kind: usize| kinds.get(kind).map_or(0, |set| set.indexes.len());
        Self { cpus, memory, devices: std::array::from_fn(count) }
    }

    pub(super) fn resources(self) -> Resources {
        Resources { cpus: self.cpus, memory: self.memory }
    }

    pub(super) fn least(self, other: Self) -> Self {
        Self {
            cpus: self.cpus.min(other.cpus),
            memory: self.memory.min(other.memory),
            devices: std::array::from_fn(|kind| self.devices[kind].min(other.devices[kind])),
        }
    }

    /// This many of `free`, lowest first.
    pub(super) fn pick(self, free: &Holding) -> Holding {
        let taken = free.devices.iter().zip(self.devices).filter(|(_, count)| *count > 0);
        let devices = taken
            .map(|(set, count)| DeviceSet { indexes: set.indexes.lowest(count), ..set.clone() });
        Holding { cpus: free.cpus.lowest(self.cpus), devices: devices.collect() }
    }

    fn combine_devices(&mut self, other: DeviceCounts, by: impl Fn(u32, u32) -> u32) {
        if other != NO_DEVICES {
            self.devices = std::array::from_fn(|kind| by(self.devices[kind], other[kind]));
        }
    }
}

impl AddAssign for Stock {
    fn add_assign(&mut self, other: Self) {
        self.cpus = self.cpus.saturating_add(other.cpus);
        self.memory.0 = self.memory.0.saturating_add(other.memory.0);
        self.combine_devices(other.devices, u32::saturating_add);
    }
}

/// Stops at nothing, since a node may have been made smaller under its running jobs.
impl SubAssign for Stock {
    fn sub_assign(&mut self, other: Self) {
        self.cpus = self.cpus.saturating_sub(other.cpus);
        self.memory.0 = self.memory.0.saturating_sub(other.memory.0);
        self.combine_devices(other.devices, u32::saturating_sub);
    }
}
