//! One scheduling pass.
//!
//! Jobs start in priority order until one is blocked. That job, the head of its lane, reserves the
//! nodes for its earliest start. The jobs behind it are then tried shortest first, and start only
//! where they cannot delay it. A job that may preempt does so instead of waiting.

use std::collections::{BTreeMap, BTreeSet};

use crane_model::{Job, JobId, Obstacle};
use jiff::Timestamp;

use super::fit::Fit;
use super::idle::IdleNodes;
use super::nodes::{NodeId, PartitionId};
use super::plan::{Plan, Slot, nobody};
use super::preemption::Victim;
use super::queue::{Candidate, Lane, Walk};
use super::stock::Stock;
use super::{Cluster, Now};

/// What the last pass found, for queries and for the next pass.
#[derive(Clone, Debug, Default)]
pub(super) struct Findings {
    pub obstacles: BTreeMap<JobId, Obstacle>,
    /// The planned start of each job that holds a reservation.
    pub starts: BTreeMap<JobId, Timestamp>,
    /// Jobs that room is being made for, in one of their partitions.
    pub preempting: BTreeSet<JobId>,
    /// Heads whose idle nodes have been logged.
    warned: BTreeSet<JobId>,
}

struct Pass {
    now: Now,
    plan: Plan,
    findings: Findings,
    heads: BTreeMap<Lane, Head>,
    /// The jobs looked at in each lane that did not start.
    passed_over: BTreeMap<Lane, BTreeSet<JobId>>,
    /// Jobs that found no room. Room only shrinks during a pass, so their like need not look.
    roomless: Vec<(PartitionId, JobId)>,
}

struct Head {
    job: JobId,
    /// How many jobs behind it have been looked at.
    followers: u32,
    start: Timestamp,
    idle: IdleNodes,
}

impl Cluster {
    pub(super) fn schedule(&mut self, now: Now) {
        self.journal.scheduled();
        let mut pass = Pass {
            now,
            plan: Plan::new(now.wall),
            findings: Findings::default(),
            heads: BTreeMap::new(),
            passed_over: BTreeMap::new(),
            roomless: Vec::new(),
        };
        let mut walk = Walk::new(self, now.wall);
        let mut behind: Vec<Candidate> = Vec::new();
        while let Some(candidate) =
            walk.next(self, |lane, user| self.is_worth_trying(&pass, lane, user))
        {
            if behind.last().is_some_and(|last| last.class != candidate.class) {
                self.backfill(&mut pass, std::mem::take(&mut behind));
            }
            let Candidate { job, lane, .. } = &candidate;
            if self.queued(*job).is_none()
                || pass.passed_over.get(lane).is_some_and(|seen| seen.contains(job))
            {
                continue;
            }
            let is_behind = pass.heads.get_mut(lane).map(|head| head.followers += 1).is_some();
            if is_behind || !self.try_job(&mut pass, &candidate) {
                pass.passed_over.entry(lane.clone()).or_default().insert(*job);
                behind.extend(is_behind.then_some(candidate));
            }
        }
        self.backfill(&mut pass, behind);
        self.warn_of_idle_nodes(&mut pass);
        self.findings = pass.findings;
    }

    fn is_worth_trying(&self, pass: &Pass, lane: &Lane, user: Option<u32>) -> bool {
        let partition = &self.nodes[lane.partition];
        let could_backfill =
            !partition.open.is_empty() || partition.preempts || !lane.reservation.is_empty();
        let depth = self.config.policy.backfill_depth;
        // With no room at all, the search for a head among jobs that cannot be one can wait.
        let is_futile = !could_backfill
            && pass.passed_over.get(lane).is_some_and(|seen| seen.len() > depth as usize);
        !is_futile
            && pass.heads.get(lane).is_none_or(|head| head.followers < depth)
            && self.reservation_obstacle(&lane.reservation, pass.now.wall).is_none()
            && user.is_none_or(|uid| !self.is_at_job_limit(uid))
            && (!pass.heads.contains_key(lane) || (user.is_some() && could_backfill))
    }

    /// Short jobs first: they fit more gaps, and waiting costs them most.
    fn backfill(&mut self, pass: &mut Pass, mut candidates: Vec<Candidate>) {
        candidates.sort_by_cached_key(|candidate| self.queued(candidate.job).map(Job::limit));
        for candidate in &candidates {
            self.try_job(pass, candidate);
        }
    }

    /// Starts the job or, for an array, as many tasks as will fit. Returns whether none is left waiting.
    fn try_job(&mut self, pass: &mut Pass, Candidate { job: id, lane, .. }: &Candidate) -> bool {
        while let Some(job) = self.queued(*id) {
            let fit = match (
                self.quota_obstacle(job),
                Fit::new(self, &job.spec, job.limit(), lane.partition),
            ) {
                (None, Ok(fit)) => fit,
                (obstacle, _) => {
                    pass.findings
                        .obstacles
                        .entry(*id)
                        .or_insert(obstacle.unwrap_or(Obstacle::PartitionConfig));
                    return false;
                }
            };
            let is_hopeless = pass.roomless.iter().rev().any(|(partition, other)| {
                *partition == lane.partition
                    && self.queued(*other).is_some_and(|other| asks_as_much(job, other))
            });
            let Some(shares) = (!is_hopeless).then(|| pass.plan.room_now(&fit)).flatten() else {
                pass.roomless.extend((!is_hopeless).then_some((lane.partition, *id)));
                let victims = self.make_way(pass, job, &fit, lane);
                victims.into_iter().for_each(|victim| self.evict(victim, *id, pass.now));
                return false;
            };
            let (limit, partition) =
                (fit.limit_at(pass.now.wall), fit.partition.config.name.clone());
            // What it reserved in another of its partitions is free again.
            self.needs_pass |= pass.findings.starts.remove(id).is_some();
            let task = self.next_task(*id, pass.now);
            self.start(task, partition, shares, limit, pass.now);
        }
        true
    }

    /// Does what can be done for a blocked job. Returns the jobs to evict for it.
    fn make_way(&self, pass: &mut Pass, job: &Job, fit: &Fit<'_>, lane: &Lane) -> Vec<Victim> {
        let now = pass.now.wall;
        if pass.findings.preempting.contains(&job.id) {
            return Vec::new();
        }
        if let Some((victims, start)) = self.plan_preemption(&mut pass.plan, job, fit, now) {
            pass.findings.obstacles.insert(job.id, Obstacle::Resources);
            pass.findings.starts.insert(job.id, start);
            pass.findings.preempting.insert(job.id);
            return victims;
        }
        // It reserves in only one of its partitions.
        if pass.findings.starts.contains_key(&job.id) {
            return Vec::new();
        }
        if !pass.plan.has_licences(fit, fit.window(now), &nobody) {
            pass.findings.obstacles.insert(job.id, Obstacle::Licences);
            pass.plan.queue_for_licences(fit);
            return Vec::new();
        }
        // Partitions may share nodes, so any lane's head may be what keeps it out.
        for head in pass.heads.values_mut().filter(|head| !self.findings.warned.contains(&head.job))
        {
            head.idle.consider(job.id, fit, now);
        }
        if !pass.heads.contains_key(lane) {
            if job.submitted_at < self.restored_at && self.awaits_nodes(fit, now) {
                // Until the rest are back, any node may be one that it reserved before the restart.
                pass.plan.close(fit, &fit.usable().map(|id| (id, 1)).collect());
            }
            let obstacle = self
                .lasting_obstacle(fit, now)
                .unwrap_or_else(|| self.reserve(pass, job.id, fit, lane));
            pass.findings.obstacles.insert(job.id, obstacle);
        }
        Vec::new()
    }

    /// What would block the job even on an empty cluster. Such a job holds nobody up.
    pub(super) fn lasting_obstacle(&self, fit: &Fit<'_>, now: Timestamp) -> Option<Obstacle> {
        let total = |id: NodeId| self.nodes[id].pool.total;
        let unbarred = |id: NodeId| {
            if fit.is_barred(&self.nodes[id], fit.window(now)) {
                Stock::default()
            } else {
                total(id)
            }
        };
        let in_service = |available: &dyn Fn(NodeId) -> Stock| {
            fit.place(fit.usable(), |id| {
                if self.nodes[id].status.takes_work() { available(id) } else { Default::default() }
            })
        };
        if in_service(&unbarred).is_some() {
            None
        } else if in_service(&total).is_some() {
            Some(Obstacle::NodesReserved)
        } else if fit.place(fit.partition.members.iter().copied(), total).is_some() {
            Some(Obstacle::NodeDown)
        } else {
            Some(Obstacle::PartitionConfig)
        }
    }

    fn reserve(&self, pass: &mut Pass, job: JobId, fit: &Fit<'_>, lane: &Lane) -> Obstacle {
        let Some(Slot { start, layout }) = pass.plan.earliest(fit) else {
            return Obstacle::NodesReserved;
        };
        if start < Timestamp::MAX && self.config.policy.backfill {
            pass.plan.claim(fit, &layout, fit.window(start), &nobody);
        } else if self.config.policy.backfill && !fit.spec.gres.is_unstated() {
            // Closing the nodes would idle their CPUs for as long as it waits for a device.
            pass.plan.set_aside(fit, &layout, start);
        } else {
            pass.plan.close(fit, &layout);
        }
        let idle = IdleNodes::among(&layout, &self.nodes);
        pass.heads.insert(lane.clone(), Head { job, followers: 0, start, idle });
        pass.findings.starts.insert(job, start);
        Obstacle::Resources
    }

    /// An episode lasts for as long as one job is the head.
    fn warn_of_idle_nodes(&mut self, pass: &mut Pass) {
        for Head { job, start, idle, .. } in pass.heads.values() {
            let warning = idle.warning(*job, *start, &self.nodes);
            if warning.is_some() || self.findings.warned.contains(job) {
                pass.findings.warned.insert(*job);
            }
            warning.into_iter().for_each(|text| self.journal.warn(text));
        }
    }
}

/// Whether `job` asks for the same as `other`, for at least as long.
fn asks_as_much(job: &Job, other: &Job) -> bool {
    let (a, b) = (&job.spec, &other.spec);
    (a.shape, a.memory, a.exclusive, a.deadline) == (b.shape, b.memory, b.exclusive, b.deadline)
        && (job.limit() == other.limit() || (job.limit() > other.limit() && a.deadline.is_none()))
        && (&a.required_nodes, &a.excluded_nodes, &a.constraint, a.tmp_disk)
            == (&b.required_nodes, &b.excluded_nodes, &b.constraint, b.tmp_disk)
        && a.gres == b.gres
        && (&a.licences, &a.reservation, &a.signals) == (&b.licences, &b.reservation, &b.signals)
}
