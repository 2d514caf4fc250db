//! The nodes: those that the file lists, and those that have joined.

use std::collections::{BTreeMap, BTreeSet};

use serde::Deserialize;

use super::fault::{Fault, Place};
use super::lenient::{Keys, List, Text};
use super::{Config, Count, Name, gres, hosts};
use crate::node::NodeName;
use crate::resources::{Device, Memory, Resources};
use crate::text::HostList;

#[derive(Clone, Debug, PartialEq)]
pub struct NodeConfig {
    pub name: NodeName,
    /// Until [`Config::with_joined`], zero stands for what the node will find on itself.
    pub resources: Resources,
    pub features: Vec<String>,
    /// For `--tmp`. Zero if it is not stated.
    pub tmp_disk: Memory,
    /// See [`Device::check_all`] for a list that does not come from the file.
    pub devices: Vec<Device>,
}

#[derive(Deserialize)]
pub(super) struct NodeEntry {
    name: List<Text<HostList>>,
    #[serde(alias = "cpus")]
    cpu: Option<Text<Count>>,
    memory: Option<Text<Memory>>,
    #[serde(rename = "TmpDisk")]
    tmp_disk: Option<Text<Memory>>,
    #[serde(default)]
    features: List<Text<Vec<Name>>>,
    #[serde(default)]
    gres: List<Keys<gres::GresEntry>>,
}

/// `can_join` says whether nodes may come, and speak for themselves, that the file knows nothing of.
pub(super) fn read(
    entries: Vec<Keys<NodeEntry>>,
    can_join: bool,
) -> Result<Vec<NodeConfig>, Fault> {
    let (mut nodes, mut seen) = (Vec::new(), BTreeSet::new());
    for (index, Keys(entry)) in entries.into_iter().enumerate() {
        let (names, place) = (hosts(&entry.name), Place { key: "Nodes", entry: Some(index) });
        if names.0.is_empty() {
            return Err(place.fault("an entry has no name"));
        }
        let cpus = entry.cpu.map(|Text(Count(cpus))| cpus);
        let memory = entry.memory.map(|Text(memory)| memory);
        if memory == Some(Memory(0)) || (memory.is_none() && !can_join) {
            return Err(place.fault(format_args!("{names} has no memory")));
        }
        if cpus.is_none() && !can_join {
            return Err(place.fault(format_args!("{names} has no cpu")));
        }
        let resources = Resources { cpus: cpus.unwrap_or(0), memory: memory.unwrap_or_default() };
        let features = entry.features.0.into_iter().flat_map(|Text(names)| names);
        let features: Vec<_> = features.map(|Name(name)| name).collect();
        let devices = gres::devices(entry.gres.0)
            .map_err(|why| place.fault(format_args!("the gres of {names}: {why}")))?;
        let tmp_disk = entry.tmp_disk.map_or(Memory(0), |Text(size)| size);
        for name in names.0 {
            if !seen.insert(name.clone()) {
                return Err(place.fault(format_args!("{name} is listed twice")));
            }
            let (features, devices) = (features.clone(), devices.clone());
            nodes.push(NodeConfig { name, resources, features, tmp_disk, devices });
        }
    }
    if nodes.is_empty() && !can_join {
        return Err(Place { key: "Nodes", entry: None }.fault("there are none"));
    }
    Ok(nodes)
}

impl Config {
    /// The cluster as it is with these nodes in it. What the file says of a node stands, and the rest
    /// is what the node found. One that is neither described nor joined is left out.
    pub fn with_joined<'a>(&self, joined: impl Iterator<Item = &'a NodeConfig>) -> Self {
        let mut found: BTreeMap<_, _> = joined.map(|node| (&node.name, node)).collect();
        let mut config = self.clone();
        config.nodes.retain_mut(|node| {
            found.remove(&node.name).into_iter().for_each(|found| node.fill_in(found));
            node.resources.cpus > 0 && node.resources.memory.0 > 0
        });
        let mut unlisted: Vec<NodeConfig> = found.into_values().cloned().collect();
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
    fn fill_in(&mut self, found: &Self) {
        if self.resources.cpus == 0 {
            self.resources.cpus = found.resources.cpus;
        }
        if self.resources.memory.0 == 0 {
            self.resources.memory = found.resources.memory;
        }
        let is_unstated =
            |device: &&Device| self.devices.iter().all(|own| own.set.name != device.set.name);
        let unstated: Vec<Device> = found.devices.iter().filter(is_unstated).cloned().collect();
        let all = [self.devices.clone(), unstated].concat();
        if Device::check_all(&all).is_ok() {
            self.devices = all;
        }
    }
}
