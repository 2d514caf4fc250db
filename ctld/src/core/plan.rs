//! What waiting jobs have been promised, and so when and where another job can start.

use std::cell::Cell;
use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use crane_model::{JobId, Share};
use jiff::Timestamp;

use super::fit::{Fit, Layout};
use super::nodes::{NodeId, Partition, seats};
use super::pool::{Claim, Window};
use super::stock::Stock;

/// How many full nodes a search for a start begins with.
const FIRST_LOOK: usize = 16;

/// A plan lasts for one pass, so every promise is made afresh as things change.
pub(super) struct Plan {
    now: Timestamp,
    nodes: BTreeMap<NodeId, Vec<Claim>>,
    licences: BTreeMap<String, Vec<Claim>>,
    /// How many times a node has been looked at.
    pub work: Cell<u64>,
}

/// A start, which is `Timestamp::MAX` if a job in the way has no limit, and the nodes for it.
pub(super) struct Slot {
    pub start: Timestamp,
    pub layout: Layout,
}

impl Plan {
    pub(super) fn new(now: Timestamp) -> Self {
        Self { now, nodes: BTreeMap::new(), licences: BTreeMap::new(), work: Cell::new(0) }
    }

    pub(super) fn available(
        &self,
        fit: &Fit<'_>,
        id: NodeId,
        window: Window,
        absent: &dyn Fn(JobId) -> bool,
    ) -> Stock {
        self.work.set(self.work.get() + 1);
        let node = &fit.nodes[id];
        if !node.status.takes_work() || fit.is_barred(node, window) {
            return Stock::default();
        }
        node.pool.available(
            window,
            self.now,
            self.nodes.get(&id).map_or(&[], Vec::as_slice),
            absent,
        )
    }

    pub(super) fn has_licences(
        &self,
        fit: &Fit<'_>,
        window: Window,
        absent: &dyn Fn(JobId) -> bool,
    ) -> bool {
        fit.spec.licences.iter().all(|licence| {
            let claims = self.licences.get(&licence.name).map_or(&[][..], Vec::as_slice);
            let pool = fit.nodes.licence(&licence.name);
            pool.is_some_and(|pool| {
                pool.available(window, self.now, claims, absent).cpus >= licence.count
            })
        })
    }

    /// Where the job can start at once, without taking anything that is promised while it runs.
    pub(super) fn room_now(&self, fit: &Fit<'_>) -> Option<Vec<Share>> {
        let window = fit.window(self.now);
        let available = |id| self.available(fit, id, window, &nobody);
        let layout = self
            .has_licences(fit, window, &nobody)
            .then(|| fit.place_widest(&fit.partition.open, available))??;
        Some(fit.shares(&layout, available))
    }

    /// The job's earliest start after now, if every running job lasts to its limit.
    ///
    /// A full node is of no use until one of its jobs ends. So a start that is found among the nodes
    /// that ease first stands, if it comes before any of the others does.
    pub(super) fn earliest(&self, fit: &Fit<'_>) -> Option<Slot> {
        let Partition { members, open, easing, .. } = fit.partition;
        let counts = std::iter::successors(Some(FIRST_LOOK), |count| Some(count * 8));
        for count in counts.take_while(|count| open.len() + count < members.len() / 2) {
            let Some((horizon, _)) = easing.iter().nth(count) else { break };
            let first = easing.iter().take(count).map(|(_, id)| id);
            let few: BTreeSet<NodeId> = open.iter().chain(first).copied().collect();
            let slot = self.earliest_among(fit, few.into_iter().filter(|id| fit.is_usable(*id)));
            if slot.as_ref().is_some_and(|slot| slot.start < *horizon) {
                return slot;
            }
        }
        self.earliest_among(fit, fit.usable())
    }

    fn earliest_among(&self, fit: &Fit<'_>, usable: impl Iterator<Item = NodeId>) -> Option<Slot> {
        let usable: Vec<NodeId> = usable.collect();
        let pools = usable.iter().map(|id| &fit.nodes[*id].pool);
        let claims = usable.iter().filter_map(|id| self.nodes.get(id)).flatten();
        let reservations = usable.iter().flat_map(|id| &fit.nodes[*id].reservations);
        let gaps: Vec<Timestamp> = claims
            .map(|claim| claim.window.until)
            .chain(reservations.map(|other| other.end()))
            .collect();
        let only_eases = gaps.is_empty() && self.licences.is_empty();
        let ends = pools.flat_map(|pool| &pool.tenants).map(|tenant| tenant.gone_by);
        let moments = self.in_order(ends.chain(gaps).chain(self.licence_moments(fit)));

        let fits = |start: &Timestamp| {
            let window = fit.window(*start);
            let available = |id| self.available(fit, id, window, &nobody);
            self.has_licences(fit, window, &nobody)
                && fit.place(usable.iter().copied(), available).is_some()
        };
        let index = if only_eases {
            moments.partition_point(|start| !fits(start))
        } else {
            moments.iter().position(fits)?
        };
        let start = *moments.get(index)?;
        Some(Slot { start, layout: self.choose_nodes(fit, usable, start)? })
    }

    /// Of the nodes that are free by `start`, those that free up last: the others stay in use.
    ///
    /// With no known start that would be a trap, for each node that drained would be handed back. So
    /// nodes that are sure to be ready are kept, and the rest are chosen the same way each time.
    fn choose_nodes(
        &self,
        fit: &Fit<'_>,
        mut usable: Vec<NodeId>,
        start: Timestamp,
    ) -> Option<Layout> {
        let window = fit.window(start);
        let available = |id| self.available(fit, id, window, &nobody);
        if start < Timestamp::MAX {
            let ends =
                |id: &NodeId| fit.nodes[*id].pool.tenants.iter().map(|tenant| tenant.gone_by);
            usable.sort_by_cached_key(|id| Reverse(ends(id).filter(|end| *end <= start).max()));
        } else {
            let known = Window { from: start - Duration::from_secs(1), until: start };
            let need = fit.demand.nodes.map_or(u32::MAX, |nodes| fit.demand.tasks.div_ceil(nodes));
            let surely = |id: NodeId| fit.nodes[id].pool.available(known, self.now, &[], &nobody);
            usable.sort_by_cached_key(|id| {
                fit.room(*id, &surely) < fit.room(*id, &available).min(need)
            });
        }
        fit.place(usable.into_iter(), available)
    }

    /// Promises the job its share of these nodes, and its licences, throughout `window`.
    pub(super) fn claim(
        &mut self,
        fit: &Fit<'_>,
        layout: &Layout,
        window: Window,
        absent: &dyn Fn(JobId) -> bool,
    ) {
        let portions = fit.portions(layout, |id| self.available(fit, id, window, absent));
        self.promise(fit, layout, portions, window);
    }

    /// Promises the job what it will have at `start`, and keeps others off it from now on.
    pub(super) fn set_aside(&mut self, fit: &Fit<'_>, layout: &Layout, start: Timestamp) {
        let then = fit.window(start);
        let portions = fit.portions(layout, |id| self.available(fit, id, then, &nobody));
        self.promise(fit, layout, portions, Window { from: self.now, ..then });
    }

    /// Lets nothing else start on these nodes.
    pub(super) fn close(&mut self, fit: &Fit<'_>, layout: &Layout) {
        let totals = layout.iter().map(|(id, _)| fit.nodes[*id].pool.total).collect();
        self.promise(fit, layout, totals, Window { from: self.now, until: Timestamp::MAX });
    }

    fn promise(&mut self, fit: &Fit<'_>, layout: &Layout, portions: Vec<Stock>, window: Window) {
        for (&(id, _), resources) in layout.iter().zip(portions) {
            self.nodes.entry(id).or_default().push(Claim { resources, window });
        }
        self.claim_licences(fit, window);
    }

    /// Promises the first seats that come free to a job that lacks them, unless an earlier job has.
    pub(super) fn queue_for_licences(&mut self, fit: &Fit<'_>) {
        if fit.spec.licences.iter().all(|licence| self.licences.contains_key(&licence.name)) {
            return;
        }
        let moments = self.in_order(self.licence_moments(fit));
        let mut windows = moments
            .into_iter()
            .filter(|start| *start < Timestamp::MAX)
            .map(|start| fit.window(start));
        let window = windows.find(|window| self.has_licences(fit, *window, &nobody));
        self.claim_licences(
            fit,
            window.unwrap_or(Window { from: self.now, until: Timestamp::MAX }),
        );
    }

    fn claim_licences(&mut self, fit: &Fit<'_>, window: Window) {
        for licence in &fit.spec.licences {
            self.licences
                .entry(licence.name.clone())
                .or_default()
                .push(Claim { resources: seats(licence), window });
        }
    }

    fn licence_moments(&self, fit: &Fit<'_>) -> impl Iterator<Item = Timestamp> {
        fit.spec.licences.iter().flat_map(|licence| {
            let tenants =
                fit.nodes.licence(&licence.name).into_iter().flat_map(|pool| &pool.tenants);
            let claims = self.licences.get(&licence.name).into_iter().flatten();
            tenants.map(|tenant| tenant.gone_by).chain(claims.map(|claim| claim.window.until))
        })
    }

    /// Each moment once, none of them as early as now, and the unknown one last.
    fn in_order(&self, moments: impl Iterator<Item = Timestamp>) -> Vec<Timestamp> {
        let soon = self.now + Duration::from_micros(1);
        let mut moments: Vec<Timestamp> =
            moments.chain([soon, Timestamp::MAX]).map(|moment| moment.max(soon)).collect();
        moments.sort_unstable();
        moments.dedup();
        moments
    }
}

/// No tenant is supposed to have gone.
pub(super) fn nobody(_: JobId) -> bool {
    false
}

#[cfg(test)]
mod tests {
    use crane_model::{Config, JobSpec, Limit, Shape};

    use super::*;
    use crate::simulate::SimCluster;

    #[test]
    fn the_nodes_that_ease_first_give_the_slot_that_all_would_after_far_fewer_looks() {
        let text = "Nodes: {name: 'n[1-600]', cpu: 4, memory: 4G}";
        let mut rig = SimCluster::new(Config::parse(text, "/config.yaml".as_ref()).unwrap());
        let asking = |nodes, tasks, seconds| JobSpec {
            shape: Shape { nodes, tasks: Some(tasks), ..Shape::default() },
            limit: Some(Limit::Seconds(seconds)),
            ..JobSpec::default()
        };
        for job in 0..1198 {
            let spec = asking(None, 1 + job % 3, 60 + job * 7919 % 500);
            rig.submit(0, spec, Duration::MAX).unwrap();
        }
        rig.settle();

        let partition = rig.cluster.nodes.partition_id("main").unwrap();
        let (mut plan, mut looks) = (Plan::new(rig.now().wall), Vec::new());
        for (nodes, tasks) in [(None, 8), (Some(1), 4), (Some(3), 7), (None, 90), (Some(400), 400)]
        {
            let spec = asking(nodes, tasks, 100);
            let fit = Fit::new(&rig.cluster, &spec, Limit::Seconds(100), partition).unwrap();
            let (slot, few) = (plan.earliest(&fit).unwrap(), plan.work.take());
            let (expected, all) =
                (plan.earliest_among(&fit, fit.usable()).unwrap(), plan.work.take());
            assert_eq!((slot.start, &slot.layout), (expected.start, &expected.layout));
            plan.claim(&fit, &slot.layout, fit.window(slot.start), &nobody);
            looks.push((few, all));
        }
        assert!(looks[0].0 * 10 < looks[0].1, "{looks:?}");
    }
}
