//! One job's request, set against one partition: which nodes it may use, and how it lies on them.

use std::collections::BTreeSet;

use crane_model::{JobSpec, Limit, Refusal, Reservation, Shape, Share};
use jiff::Timestamp;

use super::Cluster;
use super::appetite::Appetite;
use super::gpu_spread::{self, Offer};
use super::nodes::{Node, NodeId, Nodes, Partition, PartitionId};
use super::placement::Demand;
use super::pool::Window;
use super::stock::Stock;

/// Nodes in order, each with its number of tasks.
pub(super) type Layout = Vec<(NodeId, u32)>;

pub(super) struct Fit<'a> {
    pub spec: &'a JobSpec,
    pub partition: &'a Partition,
    pub nodes: &'a Nodes,
    /// The job's own, if it has one.
    pub reservation: Option<&'a Reservation>,
    /// For the fewest nodes that the job will take.
    pub demand: Demand,
    cluster: &'a Cluster,
    limit: Limit,
    required: BTreeSet<NodeId>,
    excluded: BTreeSet<NodeId>,
}

impl<'a> Fit<'a> {
    pub(super) fn new(
        cluster: &'a Cluster,
        spec: &'a JobSpec,
        limit: Limit,
        partition: PartitionId,
    ) -> Result<Self, Refusal> {
        let (nodes, partition) = (&cluster.nodes, &cluster.nodes[partition]);
        let (name, most) = (&partition.config.name, partition.config.max_time);
        if limit > most {
            return Err(Refusal::Invalid(format!(
                "a time limit of {limit} is over partition {name}'s MaxTime of {most} (see --time)"
            )));
        }
        let required = spec.required_nodes.0.iter().map(|node| {
            let outside = || {
                Refusal::Invalid(format!(
                    "there is no node {node} in partition {name} (see --nodelist)"
                ))
            };
            nodes.id(node).filter(|id| partition.members.contains(id)).ok_or_else(outside)
        });
        let required: BTreeSet<NodeId> = required.collect::<Result<_, _>>()?;
        // A range of nodes stretches to hold those that are named, and all of the tasks.
        let by_tasks = spec.shape.tasks.zip(spec.shape.tasks_per_node);
        let needed = by_tasks
            .map_or(0, |(tasks, each)| tasks.div_ceil(each.max(1)))
            .max(required.len() as u32);
        let least =
            spec.shape.nodes.map(|least| least.max(spec.shape.most_nodes.unwrap_or(0).min(needed)));
        Ok(Self {
            demand: Demand::new(Shape { nodes: least, ..spec.shape }, required.len())?,
            excluded: spec.excluded_nodes.0.iter().filter_map(|node| nodes.id(node)).collect(),
            reservation: nodes.reservation(&spec.reservation),
            spec,
            partition,
            nodes,
            cluster,
            limit,
            required,
        })
    }

    /// The limit of a run that starts then. It is shortened so that the job is warned of the end of
    /// its reservation, or of its deadline, as of any other end.
    pub(super) fn limit_at(&self, start: Timestamp) -> Limit {
        let deadline = self.spec.deadline.filter(|_| self.limit == Limit::Unlimited);
        let ends = deadline
            .into_iter()
            .chain(self.reservation.map(Reservation::end))
            .filter(|end| *end < Timestamp::MAX);
        ends.map(|end| Limit::between(start, end)).fold(self.limit, Limit::min)
    }

    /// How long a run that starts then may hold its resources.
    pub(super) fn window(&self, from: Timestamp) -> Window {
        Window { from, until: self.cluster.killed_by(self.limit_at(from).after(from)) }
    }

    pub(super) fn may_use(&self, id: NodeId) -> bool {
        let node = &self.nodes[id];
        !self.excluded.contains(&id)
            && node.tmp_disk >= self.spec.tmp_disk
            && self
                .spec
                .constraint
                .as_ref()
                .is_none_or(|constraint| constraint.admits(&node.features))
            && self
                .reservation
                .is_none_or(|own| node.reservations.iter().any(|other| other.name == own.name))
    }

    /// The nodes that the job could ever use, and that take work.
    pub(super) fn usable(&self) -> impl Iterator<Item = NodeId> {
        self.partition.members.iter().copied().filter(|id| self.is_usable(*id))
    }

    pub(super) fn is_usable(&self, id: NodeId) -> bool {
        self.nodes[id].status.takes_work() && self.may_use(id)
    }

    /// Whether someone else's reservation keeps the job off the node.
    pub(super) fn is_barred(&self, node: &Node, window: Window) -> bool {
        !node.reservations.is_empty() && self.barriers(node, window).next().is_some()
    }

    /// The reservations that do.
    pub(super) fn barriers<'n>(
        &self,
        node: &'n Node,
        window: Window,
    ) -> impl Iterator<Item = &'n Reservation> {
        let is_in_the_way = |other: &Reservation| match self.reservation {
            Some(own) => other.name != own.name && other.maintenance && !own.maintenance,
            None => !other.lends_to(self.spec),
        };
        // One with no end is still there at a moment that nobody can name.
        let from = window.from.min(Timestamp::MAX - std::time::Duration::from_secs(1));
        node.reservations
            .iter()
            .map(|other| &**other)
            .filter(move |other| other.overlaps(from, window.until) && is_in_the_way(other))
    }

    pub(super) fn appetite(&self, node: &'a Node) -> Appetite<'a> {
        Appetite::of_job(self.spec, &self.partition.config, node.pool.total, &node.all.devices)
    }

    /// Takes `candidates` in their order, besides the nodes that the job names.
    pub(super) fn place(
        &self,
        candidates: impl Iterator<Item = NodeId>,
        available: impl Fn(NodeId) -> Stock,
    ) -> Option<Layout> {
        if let Some(gpus) = self.spec.gres.gpus_anywhere() {
            let required = Vec::from_iter(self.required.iter().copied());
            let others = candidates.filter(|id| !self.required.contains(id));
            let offer = |id| self.offer(id, &available);
            return gpu_spread::place(self.spec.shape, gpus.count, &required, others, offer);
        }
        let Shape { most_nodes: Some(most), tasks: Some(tasks), .. } = self.spec.shape else {
            return self.place_as(self.demand, candidates, &available);
        };
        // So many tasks may need more nodes than the fewest of the range.
        let roomy: Vec<NodeId> = candidates
            .filter(|id| !self.required.contains(id) && self.room(*id, &available) > 0)
            .collect();
        let most = most.min(tasks).min((roomy.len() + self.required.len()) as u32);
        let on = |nodes: &u32| {
            let demand = Demand { nodes: Some(*nodes), ..self.demand };
            self.place_as(demand, roomy.iter().copied(), &available)
        };
        let counts: Vec<u32> = (self.demand.nodes.unwrap_or(1)..=most).collect();
        on(counts.get(counts.partition_point(|nodes| on(nodes).is_none()))?)
    }

    /// As [`Self::place`], on as many nodes of the job's range as will do.
    pub(super) fn place_widest(
        &self,
        candidates: &BTreeSet<NodeId>,
        available: impl Fn(NodeId) -> Stock,
    ) -> Option<Layout> {
        let narrowest = self.place(candidates.iter().copied(), &available)?;
        let most = self.spec.shape.most_nodes.filter(|_| self.spec.gres.gpus_anywhere().is_none());
        let Some(most) = most else { return Some(narrowest) };
        let need = if self.spec.shape.tasks.is_some() {
            1
        } else {
            self.spec.shape.tasks_per_node.unwrap_or(1)
        };
        let roomy = candidates
            .iter()
            .filter(|id| self.room(**id, &available) >= need)
            .take(most as usize)
            .count() as u32;
        let shape = Shape {
            nodes: Some(roomy.min(self.spec.shape.tasks.unwrap_or(u32::MAX))),
            ..self.spec.shape
        };
        let wide = Demand::new(shape, self.required.len()).ok();
        wide.and_then(|wide| self.place_as(wide, candidates.iter().copied(), &available))
            .or(Some(narrowest))
    }

    /// How many of the job's tasks the node can take.
    pub(super) fn room(&self, id: NodeId, available: &impl Fn(NodeId) -> Stock) -> u32 {
        self.offer(id, available).room()
    }

    /// What the job takes of each of its nodes. Which types of device depends on what is available.
    pub(super) fn portions(
        &self,
        layout: &Layout,
        available: impl Fn(NodeId) -> Stock,
    ) -> Vec<Stock> {
        let offers = layout.iter().map(|&(id, tasks)| (self.offer(id, &available), tasks));
        gpu_spread::portions(&self.spec.gres, &offers.collect::<Vec<_>>())
    }

    /// The particular CPUs and devices of a job that starts now.
    pub(super) fn shares(
        &self,
        layout: &Layout,
        available: impl Fn(NodeId) -> Stock,
    ) -> Vec<Share> {
        let share = |(&(id, tasks), portion): (&(NodeId, u32), Stock)| {
            let Node { name, free, .. } = &self.nodes[id];
            Share {
                node: name.clone(),
                tasks,
                resources: portion.resources(),
                holding: portion.pick(free),
            }
        };
        layout.iter().zip(self.portions(layout, available)).map(share).collect()
    }

    fn offer(&self, id: NodeId, available: &impl Fn(NodeId) -> Stock) -> Offer<'a> {
        let free = if self.may_use(id) { available(id) } else { Stock::default() };
        Offer { appetite: self.appetite(&self.nodes[id]), free }
    }

    fn place_as(
        &self,
        demand: Demand,
        candidates: impl Iterator<Item = NodeId>,
        available: &impl Fn(NodeId) -> Stock,
    ) -> Option<Layout> {
        let offer = |id: NodeId| (id, self.room(id, available));
        let others = candidates.filter(|id| !self.required.contains(id));
        demand.place(self.required.iter().copied().map(offer), others.map(offer))
    }
}
