//! Chooses running jobs to preempt for a pending one: jobs of a lower tier, and jobs that have
//! borrowed its reservation's nodes.

use std::cmp::Reverse;
use std::collections::BTreeSet;
use std::time::Duration;

use crane_model::config::{PartitionConfig, PreemptMode};
use crane_model::job::{Job, JobId, JobState};
use jiff::Timestamp;

use super::backfill::{BackfillPlan, Search};
use super::select::Layout;
use crate::core::capacity::Capacity;
use crate::core::jobs::{ActiveJob, JobTable, SubQueue};
use crate::core::pool::Period;

/// The most tasks of one array that one pass preempts for.
const MAX_TASKS: u32 = 64;

/// Added to a victim's elapsed time, since even a job that has just started loses its start-up.
const RESTART_COST: Duration = Duration::from_secs(10);

#[derive(Clone, Copy, Debug)]
pub(crate) struct Victim {
    pub job: JobId,
    pub grace: Duration,
    pub requeue: bool,
    /// The CPU time that the job would lose, in milliseconds.
    cost: u128,
}

pub(super) struct Preemption<'a> {
    pub search: Search<'a>,
    pub jobs: &'a JobTable,
    /// The victims that this pass has already chosen for other jobs.
    pub chosen: &'a BTreeSet<JobId>,
    pub now: Timestamp,
}

impl Preemption<'_> {
    /// Looks for preemptions, new or under way, that make room for up to `tasks` tasks of the job.
    /// If there are any, sets that room aside from now on, and returns the new victims and the latest
    /// time at which the job will start.
    pub(super) fn plan(
        &self,
        plan: &mut BackfillPlan,
        tasks: u32,
    ) -> Option<(Vec<Victim>, Timestamp)> {
        let Search { request, pools, .. } = self.search;
        if !request.partition.can_preempt && request.reservation.is_none() {
            return None;
        }
        let ids: BTreeSet<JobId> =
            request.usable_nodes().flat_map(|id| pools.nodes.pool(id).jobs()).collect();
        // A job that this pass has only just chosen to start is not running yet, and is no victim.
        let running = ids.iter().filter_map(|id| self.jobs.get(*id)).filter(|it| it.is_running());
        let is_preempted = |it: &ActiveJob| it.is_preempted() || self.chosen.contains(&it.job().id);
        let (leaving, staying): (Vec<&ActiveJob>, Vec<&ActiveJob>) =
            running.partition(|it| is_preempted(it) || it.job().state() == JobState::Completing);
        let mut candidates: Vec<Victim> =
            staying.iter().filter_map(|active| self.as_victim(active.job())).collect();
        if candidates.is_empty() && !leaving.iter().any(|active| is_preempted(active)) {
            return None;
        }
        candidates.sort_by_key(|victim| (Reverse(victim.cost), victim.job));

        let latest_end = |victim: &Victim| request.capacity.killed_by(self.now + victim.grace);
        let ends =
            candidates.iter().map(latest_end).chain(leaving.iter().map(|it| it.latest_end()));
        let period = Period { from: self.now, until: request.period(ends.max()?).until };
        let mut gone: BTreeSet<JobId> = leaving.iter().map(|active| active.job().id).collect();
        let (mut victims, mut start) = (Vec::new(), None);
        for _ in 0..tasks.min(MAX_TASKS) {
            let Some((chosen, layout)) = self.cheapest(plan, period, &gone, &candidates) else {
                break;
            };
            let on_its_nodes =
                layout.iter().flat_map(|(id, _)| pools.nodes.pool(*id).allocations());
            let ends = on_its_nodes.filter(|it| gone.contains(&it.job)).map(|it| it.latest_end);
            start =
                start.or(Some(ends.chain(chosen.iter().map(latest_end)).max().unwrap_or(self.now)));
            gone.extend(chosen.iter().map(|victim| victim.job));
            plan.reserve_for(self.search.ignoring(&|job| gone.contains(&job)), &layout, period);
            candidates.retain(|victim| !gone.contains(&victim.job));
            victims.extend(chosen);
        }
        Some((victims, start?))
    }

    /// `None` if the pending job may not preempt this one.
    fn as_victim(&self, job: &Job) -> Option<Victim> {
        let request = self.search.request;
        // A job in its own reservation yields to no outsider, because it would preempt that in turn.
        let is_in_reservation = request.capacity.reservations.get(&job.spec.reservation).is_some();
        if is_in_reservation && job.spec.reservation != request.wanted.reservation {
            return None;
        }
        let is_borrower = request
            .reservation
            .is_some_and(|own| own.name != job.spec.reservation && own.lends_to(&job.spec));
        let (grace, mode) = if is_borrower {
            (job.spec.longest_lead()?, PreemptMode::Requeue)
        } else {
            let home = &request.capacity.partitions.get(job.partition())?.config;
            if !yields_to(home, &request.partition.config) {
                return None;
            }
            (home.grace_time, home.preempt_mode)
        };
        let cpus: u128 = job.allocations().iter().map(|part| u128::from(part.resources.cpus)).sum();
        let cost = cpus * (job.elapsed(self.now) + RESTART_COST).as_millis();
        Some(Victim { job: job.id, grace, requeue: mode == PreemptMode::Requeue, cost })
    }

    /// A set of victims that loses little work and has none to spare, and the job's layout once they
    /// are gone. The best set is too costly to find. This starts with every candidate and spares the
    /// costliest first, and then checks whether a single victim would be cheaper.
    fn cheapest(
        &self,
        plan: &BackfillPlan,
        period: Period,
        gone: &BTreeSet<JobId>,
        costliest_first: &[Victim],
    ) -> Option<(Vec<Victim>, Layout)> {
        let place = |victims: &BTreeSet<JobId>| {
            let is_gone = |job: JobId| gone.contains(&job) || victims.contains(&job);
            plan.place(self.search.ignoring(&is_gone), self.search.request.usable_nodes(), period)
        };
        if let Some(layout) = place(&BTreeSet::new()) {
            return Some((Vec::new(), layout));
        }
        let mut victims: BTreeSet<JobId> = costliest_first.iter().map(|it| it.job).collect();
        place(&victims)?;
        for victim in costliest_first {
            victims.remove(&victim.job);
            if place(&victims).is_none() {
                victims.insert(victim.job);
            }
        }
        let among = |victims: &BTreeSet<JobId>| {
            Vec::from_iter(costliest_first.iter().filter(|it| victims.contains(&it.job)).copied())
        };
        let cost: u128 = among(&victims).iter().map(|victim| victim.cost).sum();
        let cheaper =
            costliest_first.iter().rev().take_while(|it| victims.len() > 1 && it.cost <= cost);
        let single =
            cheaper.map(|it| BTreeSet::from([it.job])).find(|single| place(single).is_some());
        let victims = single.unwrap_or(victims);
        Some((among(&victims), place(&victims)?))
    }
}

pub(super) fn may_preempt(sub_queue: &SubQueue, capacity: &Capacity) -> bool {
    capacity.partitions[sub_queue.partition].can_preempt || !sub_queue.reservation.is_empty()
}

/// False if no job of the sub-queue could preempt this running job, or count on its leaving.
pub(super) fn may_give_way(active: &ActiveJob, sub_queue: &SubQueue, capacity: &Capacity) -> bool {
    let (job, partition) = (active.job(), &capacity.partitions[sub_queue.partition].config);
    active.is_preempted()
        || job.state() == JobState::Completing
        || capacity
            .reservations
            .get(&sub_queue.reservation)
            .is_some_and(|it| it.lends_to(&job.spec))
        || capacity
            .partitions
            .get(job.partition())
            .is_some_and(|it| yields_to(&it.config, partition))
}

fn yields_to(home: &PartitionConfig, other: &PartitionConfig) -> bool {
    home.preempt_mode != PreemptMode::Off && home.tier < other.tier
}
