//! The partitions.

use std::collections::BTreeSet;
use std::time::Duration;

use serde::Deserialize;

use super::fault::{Fault, Place};
use super::lenient::{Keys, List, Text};
use super::{Name, NodeConfig, PreemptMode, hosts};
use crate::job::TimeLimit;
use crate::node::NodeName;
use crate::resources::Memory;
use crate::text::HostList;

#[derive(Clone, Debug, PartialEq)]
pub struct PartitionConfig {
    pub name: String,
    pub nodes: HostList,
    /// Also those that join later.
    pub has_all_nodes: bool,
    pub max_time: TimeLimit,
    pub default_time: TimeLimit,
    pub default_memory_per_cpu: Option<Memory>,
    pub max_memory_per_cpu: Option<Memory>,
    pub priority: u32,
    pub tier: u32,
    pub preempt_mode: PreemptMode,
    pub grace_time: Duration,
}

#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
pub(super) struct PartitionEntry {
    #[serde(rename = "name")]
    name: Text<Name>,
    #[serde(rename = "nodes")]
    nodes: List<Text<HostList>>,
    max_time: Option<Text<TimeLimit>>,
    default_time: Option<Text<TimeLimit>>,
    #[serde(alias = "DefMemPerCpu")]
    default_mem_per_cpu: Option<Text<Memory>>,
    max_mem_per_cpu: Option<Text<Memory>>,
    #[serde(rename = "priority")]
    priority: Option<Text<u32>>,
    priority_tier: Option<Text<u32>>,
    preempt_mode: Option<Text<PreemptMode>>,
    grace_time: Option<Text<Duration>>,
}

/// With `can_join`, a partition may name nodes that are still to come.
pub(super) fn read(
    entries: Vec<Keys<PartitionEntry>>,
    nodes: &[NodeConfig],
    can_join: bool,
) -> Result<Vec<PartitionConfig>, Fault> {
    let known: BTreeSet<&NodeName> = nodes.iter().map(|node| &node.name).collect();
    let all = || nodes.iter().map(|node| node.name.clone()).collect::<HostList>();
    let mut partitions: Vec<PartitionConfig> = Vec::new();
    for (index, Keys(entry)) in entries.into_iter().enumerate() {
        let (Text(Name(name)), members) = (entry.name, hosts(&entry.nodes));
        let fault = |why: &str| {
            Place { key: "Partitions", entry: Some(index) }.fault(format_args!("{name} {why}"))
        };
        if partitions.iter().any(|partition| partition.name == name) {
            return Err(fault("is listed twice"));
        }
        if members.0.is_empty() {
            return Err(fault("has no nodes"));
        }
        let has_all_nodes = matches!(&members.0[..], [word] if word.means_all());
        let (mut members, mut seen) =
            (if has_all_nodes { all() } else { members }, BTreeSet::new());
        members.0.retain(|node| seen.insert(node.clone()));
        if let Some(stranger) = members.0.iter().find(|node| !can_join && !known.contains(node)) {
            return Err(fault(&format!("has the node {stranger}, which is not under Nodes")));
        }
        let max_time = entry.max_time.map_or(TimeLimit::Unlimited, |Text(limit)| limit);
        let default_time = entry.default_time.map_or(max_time, |Text(limit)| limit);
        if default_time > max_time {
            return Err(fault("has a DefaultTime longer than its MaxTime"));
        }
        let [default_memory_per_cpu, max_memory_per_cpu] =
            [entry.default_mem_per_cpu, entry.max_mem_per_cpu]
                .map(|stated| stated.map(|Text(memory)| memory).filter(|memory| memory.0 > 0));
        if max_memory_per_cpu.is_some() && default_memory_per_cpu > max_memory_per_cpu {
            return Err(fault("has a DefaultMemPerCpu larger than its MaxMemPerCpu"));
        }
        partitions.push(PartitionConfig {
            name,
            nodes: members,
            has_all_nodes,
            max_time,
            default_time,
            default_memory_per_cpu,
            max_memory_per_cpu,
            priority: entry.priority.map_or(0, |Text(priority)| priority),
            tier: entry.priority_tier.map_or(1, |Text(tier)| tier),
            preempt_mode: entry.preempt_mode.map_or(PreemptMode::Off, |Text(mode)| mode),
            grace_time: entry.grace_time.map_or(Duration::ZERO, |Text(time)| time),
        });
    }
    if partitions.is_empty() {
        partitions.push(PartitionConfig {
            name: "main".to_owned(),
            nodes: all(),
            has_all_nodes: true,
            max_time: TimeLimit::Unlimited,
            default_time: TimeLimit::Unlimited,
            default_memory_per_cpu: None,
            max_memory_per_cpu: None,
            priority: 0,
            tier: 1,
            preempt_mode: PreemptMode::Off,
            grace_time: Duration::ZERO,
        });
    }
    Ok(partitions)
}
