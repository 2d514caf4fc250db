//! The `Partitions` list: each key's type, default and display.
//!
//! A new key needs a field in [`PartitionEntry`] and in [`PartitionConfig`], its default in
//! [`PartitionConfig::new`], and a line in [`PartitionConfig::settings`]. The settings reach
//! `ccontrol show partition` as a list, so neither the protocol nor the commands change.

use std::collections::BTreeSet;
use std::time::Duration;

use serde::Deserialize;

use super::key_error::{KeyError, KeyPath};
use super::lenient::{Keys, List, Scalar, Text};
use super::nodes::NodeConfig;
use super::setting::PartitionSetting;
use super::values::{Name, hosts};
use crate::job::TimeLimit;
use crate::node::NodeName;
use crate::resources::Memory;
use crate::text::{HostList, Invalid, invalid};

#[derive(Clone, Debug, PartialEq)]
pub struct PartitionConfig {
    pub name: String,
    pub nodes: HostList,
    /// `nodes: ALL`, which includes nodes that join later.
    pub has_all_nodes: bool,
    pub max_time: TimeLimit,
    pub default_time: TimeLimit,
    pub default_memory_per_cpu: Option<Memory>,
    pub max_memory_per_cpu: Option<Memory>,
    pub priority: u32,
    pub tier: u32,
    pub preempt_mode: PreemptMode,
    pub grace_time: Duration,
    pub allows_overtime: bool,
}

/// One entry of the list, as it is written.
#[derive(Default, Deserialize)]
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
    allow_overtime: Option<Text<bool>>,
}

impl PartitionConfig {
    /// Fills in the default of each key that the entry leaves out.
    fn new(entry: PartitionEntry) -> Self {
        let Text(Name(name)) = entry.name;
        let nodes = hosts(&entry.nodes);
        let max_time = entry.max_time.map_or(TimeLimit::Unlimited, |Text(limit)| limit);
        let nonzero = |Text(memory): Text<Memory>| (memory.0 > 0).then_some(memory);
        Self {
            name,
            has_all_nodes: matches!(&nodes.0[..], [word] if word.means_all()),
            nodes,
            max_time,
            default_time: entry.default_time.map_or(max_time, |Text(limit)| limit),
            default_memory_per_cpu: entry.default_mem_per_cpu.and_then(nonzero),
            max_memory_per_cpu: entry.max_mem_per_cpu.and_then(nonzero),
            priority: entry.priority.map_or(0, |Text(priority)| priority),
            tier: entry.priority_tier.map_or(1, |Text(tier)| tier),
            preempt_mode: entry.preempt_mode.map_or(PreemptMode::Off, |Text(mode)| mode),
            grace_time: entry.grace_time.map_or(Duration::ZERO, |Text(time)| time),
            allows_overtime: entry.allow_overtime.is_none_or(|Text(allows)| allows),
        }
    }

    /// The keys as `ccontrol show partition` and `scontrol show partition` print them.
    pub(crate) fn settings(&self) -> Vec<PartitionSetting> {
        let own_default_time = (self.default_time != self.max_time).then_some(self.default_time);
        let per_cpu = |prefix: &str, memory: Option<Memory>| match memory {
            Some(Memory(mib)) => PartitionSetting::slurm_only(&format!("{prefix}PerCPU"), mib),
            None => PartitionSetting::slurm_only(&format!("{prefix}PerNode"), "UNLIMITED"),
        };
        let mut settings = vec![
            PartitionSetting::new("MaxTime", self.max_time),
            PartitionSetting {
                slurm_value: own_default_time.map_or("NONE".to_owned(), |time| time.to_string()),
                ..PartitionSetting::new("DefaultTime", self.default_time)
            },
            per_cpu("DefMem", self.default_memory_per_cpu),
            per_cpu("MaxMem", self.max_memory_per_cpu),
            PartitionSetting::slurm_only("PriorityJobFactor", self.priority),
            PartitionSetting::new("PriorityTier", self.tier),
            PartitionSetting::new("PreemptMode", format!("{:?}", self.preempt_mode).to_uppercase()),
            PartitionSetting::new("GraceTime", self.grace_time.as_secs()),
        ];
        // Slurm has no such key, so it is shown only where a site has set it.
        settings
            .extend((!self.allows_overtime).then(|| PartitionSetting::new("AllowOvertime", "NO")));
        settings
    }

    /// Checks the keys against each other. The error is worded to follow the partition's name.
    fn check(&self) -> Result<(), &'static str> {
        if self.default_time > self.max_time {
            return Err("has a DefaultTime longer than its MaxTime");
        }
        if self.max_memory_per_cpu.is_some_and(|max| self.default_memory_per_cpu > Some(max)) {
            return Err("has a DefaultMemPerCpu larger than its MaxMemPerCpu");
        }
        Ok(())
    }

    /// A partition with no nodes, and the default for every key.
    pub(crate) fn with_defaults(name: &str) -> Self {
        Self { name: name.to_owned(), ..Self::new(PartitionEntry::default()) }
    }
}

/// With `can_join`, a partition may name nodes that have not joined yet.
pub(super) fn read(
    entries: Vec<Keys<PartitionEntry>>,
    nodes: &[NodeConfig],
    can_join: bool,
) -> Result<Vec<PartitionConfig>, KeyError> {
    let known: BTreeSet<&NodeName> = nodes.iter().map(|node| &node.name).collect();
    let all = || nodes.iter().map(|node| node.name.clone()).collect::<HostList>();
    let mut partitions: Vec<PartitionConfig> = Vec::new();
    for (index, Keys(entry)) in entries.into_iter().enumerate() {
        let mut partition = PartitionConfig::new(entry);
        let place = KeyPath { key: "Partitions", entry: Some(index) };
        let error = |why: &str| place.error(format_args!("{} {why}", partition.name));
        if partitions.iter().any(|earlier| earlier.name == partition.name) {
            return Err(error("is listed twice"));
        }
        if partition.nodes.0.is_empty() {
            return Err(error("has no nodes"));
        }
        if partition.has_all_nodes {
            partition.nodes = all();
        }
        let (members, mut seen) = (&mut partition.nodes.0, BTreeSet::new());
        members.retain(|node| seen.insert(node.clone()));
        if let Some(unknown) = members.iter().find(|node| !can_join && !known.contains(node)) {
            return Err(error(&format!("has the node {unknown}, which is not under Nodes")));
        }
        partition.check().map_err(error)?;
        partitions.push(partition);
    }
    if partitions.is_empty() {
        let main = PartitionConfig::with_defaults("main");
        partitions.push(PartitionConfig { nodes: all(), has_all_nodes: true, ..main });
    }
    Ok(partitions)
}

/// What becomes of a partition's jobs when a higher tier needs their nodes.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum PreemptMode {
    #[default]
    Off,
    Requeue,
    Cancel,
}

impl Scalar for PreemptMode {
    fn read(text: &str) -> Result<Self, Invalid> {
        match text.to_ascii_lowercase().as_str() {
            "off" => Ok(Self::Off),
            "requeue" => Ok(Self::Requeue),
            "cancel" => Ok(Self::Cancel),
            _ => Err(invalid!("unknown mode {text:?} (try off, requeue or cancel)")),
        }
    }
}
