//! Nodes and partitions, and what is allocated on each node.

use std::collections::{BTreeMap, BTreeSet};

use crane_model::{
    ClusterReport, Config, JobId, NodeName, NodeReport, PartitionConfig, PartitionReport,
    Resources, Share,
};

/// A node's place in the configuration, which is also the order in which nodes are chosen.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct NodeId(usize);

pub(super) struct Node {
    pub name: NodeName,
    pub total: Resources,
    pub allocated: Resources,
    /// Its boot id, while it is connected.
    pub boot: Option<String>,
    pub jobs: BTreeSet<JobId>,
    partitions: Vec<String>,
}

impl Node {
    pub(super) fn free(&self) -> Resources {
        let mut free = self.total;
        free -= self.allocated;
        free
    }
}

pub(super) struct Partition {
    pub config: PartitionConfig,
    pub members: BTreeSet<NodeId>,
    /// The members that are connected and have a free CPU.
    pub open: BTreeSet<NodeId>,
}

pub(super) struct Nodes {
    nodes: Vec<Node>,
    by_name: BTreeMap<NodeName, NodeId>,
    partitions: BTreeMap<String, Partition>,
}

impl std::ops::Index<NodeId> for Nodes {
    type Output = Node;

    fn index(&self, id: NodeId) -> &Node {
        &self.nodes[id.0]
    }
}

impl Nodes {
    pub(super) fn new(config: &Config) -> Self {
        let mut nodes: Vec<Node> = (config.nodes.iter())
            .map(|node| Node {
                name: node.name.clone(),
                total: node.resources,
                allocated: Resources::default(),
                boot: None,
                jobs: BTreeSet::new(),
                partitions: Vec::new(),
            })
            .collect();
        let by_name: BTreeMap<_, _> =
            nodes.iter().zip(0..).map(|(node, id)| (node.name.clone(), NodeId(id))).collect();
        let mut partitions = BTreeMap::new();
        for config in &config.partitions {
            let members: BTreeSet<NodeId> =
                config.nodes.0.iter().map(|name| by_name[name]).collect();
            members.iter().for_each(|id| nodes[id.0].partitions.push(config.name.clone()));
            partitions.insert(
                config.name.clone(),
                Partition { config: config.clone(), members, open: BTreeSet::new() },
            );
        }
        Self { nodes, by_name, partitions }
    }

    pub(super) fn id(&self, name: &NodeName) -> Option<NodeId> {
        self.by_name.get(name).copied()
    }

    pub(super) fn partition(&self, name: &str) -> Option<&Partition> {
        self.partitions.get(name)
    }

    /// `None` unless the node is connected.
    pub(super) fn boot(&self, name: &NodeName) -> Option<&String> {
        self[self.id(name)?].boot.as_ref()
    }

    pub(super) fn set_boot(&mut self, name: &NodeName, boot: Option<String>) {
        self.update(name, |node| node.boot = boot);
    }

    pub(super) fn allocate(&mut self, job: JobId, shares: &[Share]) {
        for share in shares {
            self.update(&share.node, |node| {
                node.allocated += share.resources;
                node.jobs.insert(job);
            });
        }
    }

    pub(super) fn release(&mut self, job: JobId, shares: &[Share]) {
        for share in shares {
            self.update(&share.node, |node| {
                node.allocated -= share.resources;
                node.jobs.remove(&job);
            });
        }
    }

    fn update(&mut self, name: &NodeName, change: impl FnOnce(&mut Node)) {
        let Some(id) = self.id(name) else { return };
        let node = &mut self.nodes[id.0];
        change(node);
        let is_open = node.boot.is_some() && node.free().cpus > 0;
        for name in &node.partitions {
            if let Some(Partition { open, .. }) = self.partitions.get_mut(name) {
                if is_open {
                    open.insert(id)
                } else {
                    open.remove(&id)
                };
            }
        }
    }

    pub(super) fn report(&self, config: &Config) -> ClusterReport {
        let nodes = self.nodes.iter().map(|node| NodeReport {
            name: node.name.clone(),
            connected: node.boot.is_some(),
            total: node.total,
            allocated: node.allocated,
        });
        let partitions = config.partitions.iter().map(|partition| PartitionReport {
            name: partition.name.clone(),
            is_default: partition.name == config.default_partition,
            nodes: partition.nodes.clone(),
            max_time: partition.max_time,
            default_time: partition.default_time,
        });
        ClusterReport {
            name: config.cluster_name.clone(),
            nodes: nodes.collect(),
            partitions: partitions.collect(),
        }
    }
}
