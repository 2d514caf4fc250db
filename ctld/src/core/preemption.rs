//! Makes room for a job by ending others: those of a lower tier, and borrowers of its reservation.

use std::collections::BTreeSet;
use std::time::Duration;

use crane_model::{
    Action, Cause, EventKind, Job, JobId, JobState, NodeConfig, PreemptMode, Role, Sequel,
    SignalNumber,
};
use jiff::Timestamp;

use super::clock::is_supervised;
use super::fit::{Fit, Layout};
use super::nodes::NodeId;
use super::plan::Plan;
use super::pool::Window;
use super::{Cluster, Live, Now};

/// The most tasks of one array that room is made for at a time.
const MOST_TASKS: u32 = 64;

/// How long after the controller starts a node that is not connected is taken to be on its way.
const ROLL_CALL: Duration = Duration::from_secs(10);

#[derive(Clone, Copy, Debug)]
pub(super) struct Victim {
    job: JobId,
    grace: Duration,
    requeue: bool,
    /// The CPU time that its run would lose.
    cost: u128,
}

impl Cluster {
    /// If evictions, new or already under way, would let the job start, claims its place from now on
    /// and returns the new ones, with the latest that it will then start.
    pub(super) fn plan_preemption(
        &self,
        plan: &mut Plan,
        job: &Job,
        fit: &Fit<'_>,
        now: Timestamp,
    ) -> Option<(Vec<Victim>, Timestamp)> {
        if !fit.partition.preempts && fit.reservation.is_none() {
            return None;
        }
        let tenants: BTreeSet<JobId> = fit
            .usable()
            .flat_map(|id| &self.nodes[id].pool.tenants)
            .map(|tenant| tenant.job)
            .collect();
        let tenants = tenants.iter().map(|id| &*self.jobs[id]);
        let (leaving, staying): (Vec<&Live>, Vec<&Live>) = tenants
            .partition(|live| is_preempted(live) || live.job.state() == JobState::Completing);
        let mut candidates: Vec<Victim> =
            staying.iter().filter_map(|live| self.as_victim(live, fit, now)).collect();
        if candidates.is_empty() && !leaving.iter().any(|live| is_preempted(live)) {
            return None;
        }
        // The dearest first and, of equals, the oldest.
        candidates.sort_by_key(|victim| (std::cmp::Reverse(victim.cost), victim.job));

        let gone_by = |victim: &Victim| self.killed_by(now + victim.grace);
        let latest =
            candidates.iter().map(gone_by).chain(leaving.iter().map(|live| live.gone_by)).max()?;
        let window = Window { from: now, until: fit.window(latest).until };
        let mut absent: BTreeSet<JobId> = leaving.iter().map(|live| live.job.id).collect();
        let (mut victims, mut start) = (Vec::new(), None);
        for _ in 0..job.count().min(self.quota(job)).min(MOST_TASKS) {
            let Some((chosen, layout)) = cheapest(plan, fit, window, &absent, &candidates) else {
                break;
            };
            let is_absent =
                |job| absent.contains(&job) || chosen.iter().any(|victim| victim.job == job);
            plan.claim(fit, &layout, window, &is_absent);
            let on_its_nodes = layout.iter().flat_map(|(id, _)| &self.nodes[*id].pool.tenants);
            let ends = on_its_nodes
                .filter(|tenant| absent.contains(&tenant.job))
                .map(|tenant| tenant.gone_by);
            start = start.or(Some(ends.chain(chosen.iter().map(gone_by)).max().unwrap_or(now)));
            absent.extend(chosen.iter().map(|victim| victim.job));
            candidates.retain(|victim| !absent.contains(&victim.job));
            victims.extend(chosen);
        }
        // A node that is about to connect may have room, or a job that is already leaving.
        if self.awaits_nodes(fit, now) {
            victims.clear();
        }
        Some((victims, start?))
    }

    /// Whether a node that the job may use is still expected back after the controller's start.
    pub(super) fn awaits_nodes(&self, fit: &Fit<'_>, now: Timestamp) -> bool {
        let is_awaited = |id: &NodeId| fit.may_use(*id) && self.nodes[*id].status.is_awaited();
        now < self.restored_at + ROLL_CALL && fit.partition.members.iter().any(is_awaited)
    }

    /// When jobs stop waiting for nodes to connect, if that is still to come and may matter.
    pub(super) fn end_of_roll_call(&self) -> Option<Timestamp> {
        let is_absent = |node: &NodeConfig| self.nodes.boot(&node.name).is_none();
        Some(self.restored_at + ROLL_CALL)
            .filter(|end| self.settled_at < *end && self.config.nodes.iter().any(is_absent))
    }

    fn as_victim(&self, live: &Live, fit: &Fit<'_>, now: Timestamp) -> Option<Victim> {
        let job = &live.job;
        // A reservation's own job gives way to no outsider, whom it would only evict in turn.
        let is_in_own_reservation = self.nodes.reservation(&job.spec.reservation).is_some();
        if is_in_own_reservation && job.spec.reservation != fit.spec.reservation {
            return None;
        }
        let is_borrower = fit
            .reservation
            .is_some_and(|own| own.name != job.spec.reservation && own.lends_to(&job.spec));
        let (grace, mode) = if is_borrower {
            (job.spec.longest_lead()?, PreemptMode::Requeue)
        } else {
            let home = &self.nodes.partition(job.partition())?.config;
            (
                home.grace_time,
                Some(home.preempt_mode).filter(|mode| {
                    *mode != PreemptMode::Off && home.tier < fit.partition.config.tier
                })?,
            )
        };
        let cpus: u128 = job.shares().iter().map(|share| u128::from(share.resources.cpus)).sum();
        // A job that has only just started still has its start to lose.
        let cost = cpus * (job.elapsed(now) + Duration::from_secs(10)).as_millis();
        Some(Victim { job: job.id, grace, requeue: mode == PreemptMode::Requeue, cost })
    }

    pub(super) fn evict(
        &mut self,
        Victim { job, grace, requeue, .. }: Victim,
        by_job: JobId,
        now: Now,
    ) {
        let Some(live) = self.jobs.get_mut(&job) else { return };
        self.journal.record(&live.job, now.wall, EventKind::Preempted { by_job });
        if requeue {
            live.decide(Sequel::RequeueIfPreempted);
        }
        // A job that is being cancelled gracefully stays cancelled.
        let cause = live.job.terms.cut.map_or(Cause::Preempted, |cut| cut.cause);
        live.cut_short(cause, grace, &mut self.journal, now);
        live.is_evicted = true;
        if live.longest_lead().is_none() && !grace.is_zero() {
            for (step, part) in
                live.parts().filter(|(step, part)| step.role == Role::Common && is_supervised(part))
            {
                self.journal.order(
                    &part.share.node,
                    step.key,
                    Action::Signal { signal: SignalNumber::TERM, tasks_only: false },
                );
            }
        }
    }
}

pub(super) fn is_preempted(live: &Live) -> bool {
    live.is_evicted || live.job.terms.cause() == Cause::Preempted
}

/// The victims that lose the least work, none of whom could be spared, and the job's place once they
/// have gone. The best set is too costly to find, so this takes the better of two good ones.
fn cheapest(
    plan: &Plan,
    fit: &Fit<'_>,
    window: Window,
    absent: &BTreeSet<JobId>,
    dearest_first: &[Victim],
) -> Option<(Vec<Victim>, Layout)> {
    let place = |victims: &BTreeSet<JobId>| {
        let is_absent = |job: JobId| absent.contains(&job) || victims.contains(&job);
        let available = |id| plan.available(fit, id, window, &is_absent);
        plan.has_licences(fit, window, &is_absent).then(|| fit.place(fit.usable(), available))?
    };
    if let Some(layout) = place(&BTreeSet::new()) {
        return Some((Vec::new(), layout));
    }
    let mut victims: BTreeSet<JobId> = dearest_first.iter().map(|victim| victim.job).collect();
    place(&victims)?;
    for victim in dearest_first {
        victims.remove(&victim.job);
        if place(&victims).is_none() {
            victims.insert(victim.job);
        }
    }
    let chosen = |victims: &BTreeSet<JobId>| {
        dearest_first
            .iter()
            .filter(|victim| victims.contains(&victim.job))
            .copied()
            .collect::<Vec<_>>()
    };
    let cost: u128 = chosen(&victims).iter().map(|victim| victim.cost).sum();
    let cheaper =
        dearest_first.iter().rev().take_while(|victim| victims.len() > 1 && victim.cost <= cost);
    let alone =
        cheaper.map(|victim| BTreeSet::from([victim.job])).find(|alone| place(alone).is_some());
    let victims = alone.unwrap_or(victims);
    Some((chosen(&victims), place(&victims)?))
}
