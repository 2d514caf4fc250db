//! Adds one node that has joined to the tables, where [`Config::with_joined`] would put it, without
//! rebuilding them.

use std::collections::HashMap;
use std::sync::Arc;

use crane_model::config::{Config, NodeConfig};
use crane_model::node::NodeName;

use super::nodes::{NodeId, NodeTable};
use super::partitions::PartitionTable;

/// The positions at which the configuration file lists nodes.
pub(crate) struct ListedNodes {
    declared: Arc<Config>,
    under_nodes: HashMap<NodeName, usize>,
    /// By partition. `None` for one that has all nodes.
    in_partitions: Vec<Option<HashMap<NodeName, usize>>>,
}

impl ListedNodes {
    pub(crate) fn new(declared: Arc<Config>) -> Self {
        let under_nodes = declared.nodes.iter().map(|node| node.name.clone()).zip(0..).collect();
        let in_partitions = declared.partitions.iter().map(|partition| {
            (!partition.has_all_nodes).then(|| partition.nodes.0.iter().cloned().zip(0..).collect())
        });
        Self { under_nodes, in_partitions: in_partitions.collect(), declared }
    }

    /// What the cluster takes a node to have, given what it has detected.
    pub(crate) fn effective(&self, detected: &NodeConfig) -> NodeConfig {
        let Some(&index) = self.under_nodes.get(&detected.name) else { return detected.clone() };
        let mut node = self.declared.nodes[index].clone();
        node.fill_in(detected);
        node
    }

    /// The listed nodes come first.
    fn order(&self, name: &NodeName) -> impl Ord + use<> {
        self.under_nodes.get(name).copied().ok_or_else(|| name.natural_order())
    }
}

pub(super) struct Joining<'a> {
    pub listed: &'a ListedNodes,
    /// With the nodes that have joined.
    pub config: &'a mut Arc<Config>,
    pub partitions: &'a mut Arc<PartitionTable>,
    pub nodes: &'a mut NodeTable,
}

impl Joining<'_> {
    /// Returns the node's id. `None` if nothing was changed, and the tables must be rebuilt instead.
    pub(super) fn add(self, detected: &NodeConfig) -> Option<NodeId> {
        let Self { listed, config, partitions, nodes } = self;
        let (node, order) = (listed.effective(detected), listed.order(&detected.name));
        let position = config.nodes.partition_point(|other| listed.order(&other.name) < order);
        if let Some(id) = nodes.id(&node.name) {
            if config.nodes[position] != node {
                nodes.replace_idle(id, &node)?;
                Arc::make_mut(config).nodes[position] = node;
            }
            return Some(id);
        }
        let id = nodes.insert(position, &node)?;
        let (config, table) = (Arc::make_mut(config), Arc::make_mut(partitions));
        let all = config.partitions.iter_mut().zip(table.iter_mut()).zip(&listed.in_partitions);
        for ((entry, partition), listed) in all {
            let position = match listed.as_ref().map(|all| (all, all.get(&node.name))) {
                None => position,
                Some((all, own @ Some(_))) => entry.nodes.0.partition_point(|it| all.get(it) < own),
                Some((_, None)) => continue,
            };
            entry.nodes.0.insert(position, node.name.clone());
            partition.config.nodes.0.insert(position, node.name.clone());
            partition.nodes.insert(id);
            nodes.add_to_partition(id, partition.id);
        }
        config.nodes.insert(position, node);
        Some(id)
    }
}
