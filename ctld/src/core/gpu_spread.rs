//! `--gpus`: so many GPUs in all, on whichever nodes, with at least one on each.

use std::cmp::Reverse;

use crane_model::{Gres, Shape};

use super::appetite::Appetite;
use super::placement::{Demand, spread};
use super::stock::Stock;

/// What one node has free, and what the job or step would take of it.
#[derive(Clone, Copy)]
pub(super) struct Offer<'a> {
    pub appetite: Appetite<'a>,
    pub free: Stock,
}

impl Offer<'_> {
    pub(super) fn room(&self) -> u32 {
        self.appetite.room(self.free)
    }

    fn gpu_room(&self, tasks: u32) -> u32 {
        self.appetite.gpu_room(tasks, self.free)
    }
}

/// As [`Demand::place`], on the fewest nodes that also have `total` GPUs between them.
///
/// For each number of nodes it tries the first that could take an even part, and then those with
/// the most GPUs. Only the first try reads `others` no further than it must.
pub(super) fn place<'a, K: Ord + Copy>(
    shape: Shape,
    total: u32,
    required: &[K],
    mut others: impl Iterator<Item = K>,
    offer: impl Fn(K) -> Offer<'a>,
) -> Option<Vec<(K, u32)>> {
    let attempt = |nodes: u32, least_gpus: u32, order: &mut dyn Iterator<Item = K>| {
        let demand = Demand::new(Shape { nodes: Some(nodes), ..shape }, required.len()).ok()?;
        let room = |node: K| (node, offer(node).room());
        let others = order.filter(|node| offer(*node).gpu_room(1) >= least_gpus);
        let layout = demand.place(required.iter().copied().map(room), others.map(room))?;
        let gpus = layout.iter().map(|(node, tasks)| u64::from(offer(*node).gpu_room(*tasks)));
        (nodes <= total && gpus.sum::<u64>() >= total.into()).then_some(layout)
    };
    let least = shape.least_nodes().max(required.len() as u32).max(1);
    let most = shape.most_nodes.or(shape.nodes).unwrap_or(u32::MAX).min(total);
    let mut usable = Vec::new();
    let mut first = others.by_ref().inspect(|node| usable.push(*node));
    if let Some(layout) = attempt(least, total.div_ceil(least), &mut first) {
        return Some(layout);
    }
    usable.extend(others);
    usable.retain(|node| offer(*node).room() > 0);
    let mut richest = usable.clone();
    richest.sort_by_cached_key(|node| Reverse((offer(*node).gpu_room(1), offer(*node).room())));

    let fewest_for = |need: u32, has: &dyn Fn(Offer<'a>) -> u32| {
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
    let least = (least.max(fewest_for(total, &|offer| offer.gpu_room(1))?))
        .max(fewest_for(shape.task_count(), &|offer| offer.room())?);
    (least..=most.min((required.len() + usable.len()) as u32)).find_map(|nodes| {
        attempt(nodes, total.div_ceil(nodes), &mut usable.iter().copied())
            .or_else(|| attempt(nodes, 1, &mut richest.iter().copied()))
    })
}

/// What is taken of each offer, given its number of tasks. The offers are those that were placed on.
pub(super) fn portions(gres: &Gres, layout: &[(Offer<'_>, u32)]) -> Vec<Stock> {
    let total = gres.gpus_anywhere().map_or(0, |want| want.count);
    let rooms = layout.iter().map(|(offer, tasks)| offer.gpu_room(*tasks)).enumerate();
    let portion = |(index, shared): (usize, u32)| {
        let (Offer { appetite, free }, tasks) = layout[index];
        appetite.take(tasks, shared, free).unwrap_or(free)
    };
    spread(total, rooms.collect()).into_iter().map(portion).collect()
}
