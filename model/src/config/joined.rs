//! Adds the nodes that have joined the cluster to those that the file lists.

use std::collections::{BTreeMap, BTreeSet};

use super::cluster::Config;
use super::nodes::NodeConfig;
use crate::node::NodeName;
use crate::resources::Device;

impl Config {
    /// Returns this configuration with the joined nodes added. Values from the file take precedence
    /// over the hardware that a node detected. A listed node is left out if the file does not
    /// describe its hardware and it has not joined.
    pub fn with_joined<'a>(&self, joined: impl Iterator<Item = &'a NodeConfig>) -> Self {
        let mut detected: BTreeMap<_, _> = joined.map(|node| (&node.name, node)).collect();
        let mut config = self.clone();
        config.nodes.retain_mut(|node| {
            detected.remove(&node.name).into_iter().for_each(|detected| node.fill_in(detected));
            node.resources.cpus > 0 && node.resources.memory.0 > 0
        });
        let mut unlisted: Vec<NodeConfig> = detected.into_values().cloned().collect();
        unlisted.sort_by_cached_key(|node| node.name.natural_order());
        config.nodes.extend(unlisted);
        let known: BTreeSet<&NodeName> = config.nodes.iter().map(|node| &node.name).collect();
        for partition in &mut config.partitions {
            if partition.has_all_nodes {
                partition.nodes = config.nodes.iter().map(|node| node.name.clone()).collect();
            }
            partition.nodes.0.retain(|name| known.contains(name));
        }
        config
    }
}

impl NodeConfig {
    /// Adds the hardware that the node has detected, where the file does not describe it.
    pub fn fill_in(&mut self, detected: &Self) {
        if self.resources.cpus == 0 {
            self.resources.cpus = detected.resources.cpus;
        }
        if self.resources.memory.0 == 0 {
            self.resources.memory = detected.resources.memory;
        }
        let is_unstated =
            |device: &&Device| self.devices.iter().all(|own| own.set.name != device.set.name);
        let unstated: Vec<Device> = detected.devices.iter().filter(is_unstated).cloned().collect();
        let all = [self.devices.clone(), unstated].concat();
        if Device::check_all(&all).is_ok() {
            self.devices = all;
        }
    }
}
