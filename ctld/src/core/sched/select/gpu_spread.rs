//! Places `--gpus`: a total number of GPUs, spread over any nodes with at least one on each.

use std::cmp::Reverse;

use crane_model::resources::{Gres, TaskGeometry};

use super::layout::{TaskLayoutRequest, spread};
use super::per_node::PerNodeRequest;
use crate::core::nodes::ResourceCounts;

/// What one node has free, and what the job or step would take of it.
#[derive(Clone, Copy)]
pub(crate) struct NodeOffer<'a> {
    pub request: PerNodeRequest<'a>,
    pub free: ResourceCounts,
}

impl NodeOffer<'_> {
    pub(crate) fn room(&self) -> u32 {
        self.request.room(self.free)
    }

    fn gpu_room(&self, tasks: u32) -> u32 {
        self.request.gpu_room(tasks, self.free)
    }
}

/// As [`TaskLayoutRequest::place`], on the fewest nodes that also have `total` GPUs between them.
///
/// For each number of nodes, it tries the first nodes that could take an even part of the GPUs, and
/// then the nodes with the most GPUs. Only the first attempt avoids reading all of `others`.
pub(crate) fn place<'a, K: Ord + Copy>(
    geometry: TaskGeometry,
    total: u32,
    required: &[K],
    mut others: impl Iterator<Item = K>,
    offer: impl Fn(K) -> NodeOffer<'a>,
) -> Option<Vec<(K, u32)>> {
    let attempt = |nodes: u32, min_gpus: u32, order: &mut dyn Iterator<Item = K>| {
        let demand =
            TaskLayoutRequest::new(TaskGeometry { nodes: Some(nodes), ..geometry }, required.len())
                .ok()?;
        let room = |node: K| (node, offer(node).room());
        let others = order.filter(|node| offer(*node).gpu_room(1) >= min_gpus);
        let layout = demand.place(required.iter().copied().map(room), others.map(room))?;
        let gpus = layout.iter().map(|(node, tasks)| u64::from(offer(*node).gpu_room(*tasks)));
        (nodes <= total && gpus.sum::<u64>() >= total.into()).then_some(layout)
    };
    let min_nodes = geometry.min_nodes().max(required.len() as u32).max(1);
    let max_nodes = geometry.most_nodes.or(geometry.nodes).unwrap_or(u32::MAX).min(total);
    let mut usable = Vec::new();
    let mut first = others.by_ref().inspect(|node| usable.push(*node));
    if let Some(layout) = attempt(min_nodes, total.div_ceil(min_nodes), &mut first) {
        return Some(layout);
    }
    usable.extend(others);
    usable.retain(|node| offer(*node).room() > 0);
    let mut most_gpus_first = usable.clone();
    most_gpus_first
        .sort_by_cached_key(|node| Reverse((offer(*node).gpu_room(1), offer(*node).room())));

    let fewest_for = |need: u32, has: &dyn Fn(NodeOffer<'a>) -> u32| {
        let mut amounts: Vec<u32> =
            required.iter().chain(&usable).map(|node| has(offer(*node))).collect();
        amounts.sort_unstable_by_key(|amount| Reverse(*amount));
        let mut sum = 0;
        let last = amounts.into_iter().position(|amount| {
            sum = amount.saturating_add(sum);
            sum >= need
        });
        last.map(|last| last as u32 + 1)
    };
    let min_nodes = (min_nodes.max(fewest_for(total, &|offer| offer.gpu_room(1))?))
        .max(fewest_for(geometry.task_count(), &|offer| offer.room())?);
    (min_nodes..=max_nodes.min((required.len() + usable.len()) as u32)).find_map(|nodes| {
        attempt(nodes, total.div_ceil(nodes), &mut usable.iter().copied())
            .or_else(|| attempt(nodes, 1, &mut most_gpus_first.iter().copied()))
    })
}

/// What the job takes of each node that was chosen, given the node's number of tasks.
pub(crate) fn portions(gres: &Gres, layout: &[(NodeOffer<'_>, u32)]) -> Vec<ResourceCounts> {
    let total = gres.gpus_anywhere().map_or(0, |want| want.count);
    let rooms = layout.iter().map(|(offer, tasks)| offer.gpu_room(*tasks)).enumerate();
    let portion = |(index, shared): (usize, u32)| {
        let (NodeOffer { request, free }, tasks) = layout[index];
        request.take(tasks, shared, free).unwrap_or(free)
    };
    spread(total, rooms.collect()).into_iter().map(portion).collect()
}
