//! Nodes, partitions, licences and advance reservations, and what is allocated of them.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::sync::Arc;
use std::time::Duration;

use crane_model::{
    ClusterReport, Config, Device, Enforcement, Holding, Job, JobSpec, Licence, LicenceReport,
    Limit, Memory, NodeConfig, NodeName, NodeReport, PartitionConfig, PartitionReport, PreemptMode,
    Reservation,
};
use jiff::Timestamp;

use super::health::NodeStatus;
use super::pool::{Pool, Tenant};
use super::stock::Stock;

/// A node's place in the configuration, which is also the order in which nodes are chosen.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct NodeId(usize);

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct PartitionId(usize);

pub(super) struct Node {
    pub name: NodeName,
    pub features: Vec<String>,
    pub tmp_disk: Memory,
    pub devices: Vec<Device>,
    /// Every CPU and device, with the devices in the order in which the pool counts them.
    pub all: Holding,
    /// Those that no job holds.
    pub free: Holding,
    pub pool: Pool,
    pub status: NodeStatus,
    enforcement: Option<Enforcement>,
    pub reservations: Vec<Arc<Reservation>>,
    partitions: Vec<PartitionId>,
}

pub(super) struct Partition {
    pub config: PartitionConfig,
    pub members: BTreeSet<NodeId>,
    /// The members that take work and have a free CPU.
    pub open: BTreeSet<NodeId>,
    /// The members that have jobs, by when the first of those will have gone.
    pub easing: BTreeSet<(Timestamp, NodeId)>,
    /// Some partition of a lower tier lets its jobs be preempted.
    pub preempts: bool,
}

pub(super) struct Nodes {
    nodes: Vec<Node>,
    by_name: HashMap<NodeName, NodeId>,
    partitions: Vec<Partition>,
    /// A licence's seats are counted as CPUs.
    licences: BTreeMap<String, Pool>,
    reservations: BTreeMap<String, Arc<Reservation>>,
    /// Each node's `write_off_at`.
    write_offs: BTreeSet<(Duration, NodeId)>,
}

impl std::ops::Index<NodeId> for Nodes {
    type Output = Node;

    fn index(&self, id: NodeId) -> &Node {
        &self.nodes[id.0]
    }
}

impl std::ops::Index<PartitionId> for Nodes {
    type Output = Partition;

    fn index(&self, id: PartitionId) -> &Partition {
        &self.partitions[id.0]
    }
}

pub(super) fn seats(licence: &Licence) -> Stock {
    Stock { cpus: licence.count, ..Stock::default() }
}

fn everything(node: &NodeConfig) -> Holding {
    Holding { cpus: (0..node.resources.cpus).into(), devices: Device::kinds(&node.devices) }
}

impl Nodes {
    pub(super) fn new(config: &Config) -> Self {
        let mut nodes: Vec<Node> = (config.nodes.iter())
            .map(|node| Node {
                name: node.name.clone(),
                features: node.features.clone(),
                tmp_disk: node.tmp_disk,
                devices: node.devices.clone(),
                all: everything(node),
                free: everything(node),
                pool: Pool::new(Stock::new(node.resources, &Device::kinds(&node.devices))),
                status: NodeStatus::new(node.name.clone()),
                enforcement: None,
                reservations: Vec::new(),
                partitions: Vec::new(),
            })
            .collect();
        let by_name: HashMap<_, _> =
            nodes.iter().zip(0..).map(|(node, id)| (node.name.clone(), NodeId(id))).collect();
        let mut partitions = Vec::new();
        for partition in &config.partitions {
            let members: BTreeSet<NodeId> =
                partition.nodes.0.iter().map(|name| by_name[name]).collect();
            members
                .iter()
                .for_each(|id| nodes[id.0].partitions.push(PartitionId(partitions.len())));
            let preempts = config
                .partitions
                .iter()
                .any(|other| other.tier < partition.tier && other.preempt_mode != PreemptMode::Off);
            partitions.push(Partition {
                config: partition.clone(),
                members,
                open: BTreeSet::new(),
                easing: BTreeSet::new(),
                preempts,
            });
        }
        let licences = config
            .policy
            .licences
            .iter()
            .map(|licence| (licence.name.clone(), Pool::new(seats(licence))));
        Self {
            nodes,
            by_name,
            partitions,
            licences: licences.collect(),
            reservations: BTreeMap::new(),
            write_offs: BTreeSet::new(),
        }
    }

    /// Starts again from `config`, with nothing allocated. Reservations stay, and so does what is
    /// known of each node that does. Returns the nodes that are new.
    pub(super) fn reshape(&mut self, config: &Config) -> Vec<NodeId> {
        let old = std::mem::replace(self, Self::new(config));
        for Node { name, status, enforcement, .. } in old.nodes {
            let Some(id) = self.id(&name) else { continue };
            self.set_status(id, |fresh| *fresh = status);
            self.set_enforcement(&name, enforcement);
        }
        for (name, reservation) in old.reservations {
            self.set_reservation(&name, Some(Reservation::clone(&reservation)));
        }
        self.ids().filter(|id| !old.by_name.contains_key(&self[*id].name)).collect()
    }

    pub(super) fn id(&self, name: &NodeName) -> Option<NodeId> {
        self.by_name.get(name).copied()
    }

    pub(super) fn ids(&self) -> impl Iterator<Item = NodeId> + use<> {
        (0..self.nodes.len()).map(NodeId)
    }

    pub(super) fn partition_id(&self, name: &str) -> Option<PartitionId> {
        self.partitions.iter().position(|partition| partition.config.name == name).map(PartitionId)
    }

    pub(super) fn partition(&self, name: &str) -> Option<&Partition> {
        Some(&self[self.partition_id(name)?])
    }

    /// The longest limit that any of the job's partitions allows.
    pub(super) fn max_time(&self, job: &JobSpec) -> Option<Limit> {
        job.partitions()
            .filter_map(|name| self.partition(name))
            .map(|partition| partition.config.max_time)
            .max()
    }

    pub(super) fn licence(&self, name: &str) -> Option<&Pool> {
        self.licences.get(name)
    }

    pub(super) fn reservation(&self, name: &str) -> Option<&Reservation> {
        self.reservations.get(name).map(Arc::as_ref)
    }

    pub(super) fn reservations(&self) -> impl Iterator<Item = &Reservation> {
        self.reservations.values().map(Arc::as_ref)
    }

    /// `None` removes it.
    pub(super) fn set_reservation(&mut self, name: &str, reservation: Option<Reservation>) {
        for node in self.reservations.remove(name).iter().flat_map(|old| &old.nodes.0) {
            self.update(node, |node| node.reservations.retain(|other| other.name != name));
        }
        let Some(reservation) = reservation.map(Arc::new) else { return };
        for node in &reservation.nodes.0 {
            self.update(node, |node| node.reservations.push(reservation.clone()));
        }
        self.reservations.insert(name.to_owned(), reservation);
    }

    /// `None` unless the node is connected.
    pub(super) fn boot(&self, name: &NodeName) -> Option<&String> {
        self[self.id(name)?].status.boot.as_ref()
    }

    pub(super) fn set_status(&mut self, id: NodeId, change: impl FnOnce(&mut NodeStatus)) {
        self[id].status.write_off_at.map(|at| self.write_offs.remove(&(at, id)));
        self.update(&self[id].name.clone(), |node| change(&mut node.status));
        self.write_offs.extend(self[id].status.write_off_at.map(|at| (at, id)));
    }

    pub(super) fn next_write_off(&self) -> Option<(Duration, NodeId)> {
        self.write_offs.first().copied()
    }

    pub(super) fn set_enforcement(&mut self, name: &NodeName, enforcement: Option<Enforcement>) {
        self.update(name, |node| node.enforcement = enforcement);
    }

    pub(super) fn allocate(&mut self, job: &Job, gone_by: Timestamp) {
        self.update_pools(job, |pool, resources| {
            pool.add(Tenant { job: job.id, resources, gone_by })
        });
        for share in job.shares() {
            self.update(&share.node, |node| node.free = node.free.without(&share.holding));
        }
    }

    pub(super) fn retime(&mut self, job: &Job, gone_by: Timestamp) {
        self.update_pools(job, |pool, _| pool.retime(job.id, gone_by));
    }

    pub(super) fn release(&mut self, job: &Job) {
        self.update_pools(job, |pool, _| pool.remove(job.id));
        for share in job.shares() {
            self.update(&share.node, |node| {
                let held = node.all.without(&node.free).without(&share.holding);
                node.free = node.all.without(&held);
            });
        }
    }

    fn update_pools(&mut self, job: &Job, change: impl Fn(&mut Pool, Stock)) {
        for share in job.shares() {
            self.update(&share.node, |node| {
                let has_devices = !share.holding.devices.is_empty();
                let held =
                    if has_devices { node.all.within(&share.holding) } else { Holding::default() };
                change(&mut node.pool, Stock::new(share.resources, &held.devices));
            });
        }
        for licence in &job.spec.licences {
            self.licences
                .get_mut(&licence.name)
                .into_iter()
                .for_each(|pool| change(pool, seats(licence)));
        }
    }

    fn update(&mut self, name: &NodeName, change: impl FnOnce(&mut Node)) {
        let Some(id) = self.id(name) else { return };
        let node = &mut self.nodes[id.0];
        let is_open = |node: &Node| node.status.takes_work() && node.pool.free().cpus > 0;
        let standing = |node: &Node| (is_open(node), node.pool.eases_at().map(|at| (at, id)));
        let (was_open, old_entry) = standing(node);
        change(node);
        let (is_open, entry) = standing(node);
        for partition in &node.partitions {
            let Partition { open, easing, .. } = &mut self.partitions[partition.0];
            if is_open != was_open {
                if is_open {
                    open.insert(id)
                } else {
                    open.remove(&id)
                };
            }
            if entry != old_entry {
                old_entry.map(|old| easing.remove(&old));
                easing.extend(entry);
            }
        }
    }

    pub(super) fn report(&self, config: &Config, now: Timestamp) -> ClusterReport {
        let nodes = self.nodes.iter().map(|node| {
            let mut active =
                node.reservations.iter().filter(|reservation| reservation.is_active(now));
            NodeReport {
                name: node.name.clone(),
                connected: node.status.boot.is_some(),
                outage: node.status.record.outage.clone(),
                clearing: node.status.is_clearing(),
                newer_state: None,
                total: node.pool.total.resources(),
                allocated: node.pool.allocated.resources(),
                devices: node.all.devices.clone(),
                devices_used: node.all.without(&node.free).devices,
                features: node.features.clone(),
                tmp_disk: node.tmp_disk,
                enforcement: node.enforcement.clone(),
                reserved: active.clone().next().is_some(),
                in_maintenance: active.any(|reservation| reservation.maintenance),
            }
        });
        let licences = config.policy.licences.iter().map(|total| LicenceReport {
            used: self.licences[&total.name].allocated.cpus,
            total: total.clone(),
        });
        ClusterReport {
            name: config.cluster_name.clone(),
            nodes: nodes.collect(),
            partitions: PartitionReport::all(config),
            reservations: self.reservations().cloned().collect(),
            licences: licences.collect(),
            settings: config.summary(),
            now,
        }
    }
}
