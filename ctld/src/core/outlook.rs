//! What a query says of pending jobs: why each waits, its priority, and when it should start.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use crane_model::{ConditionState, Config, HostList, Job, JobId, LocalTime, Obstacle, Phase};
use jiff::Timestamp;

use super::Cluster;
use super::fair_share::FairShare;
use super::fit::Fit;
use super::plan::{Plan, nobody};
use super::queue::{Lane, Walk, priority};
use super::schedule::Findings;

/// How many looks at nodes one set of estimates may take, so that a query cannot stall the controller.
const ESTIMATE_BUDGET: u64 = 500_000;

/// A copy of what is needed, so that a long listing does not hold the core.
pub(crate) struct QueueSnapshot {
    config: Arc<Config>,
    fair_share: Arc<FairShare>,
    findings: Findings,
    at_job_limit: BTreeSet<u32>,
    /// Whether each reservation has begun.
    reservations: BTreeMap<String, (bool, Timestamp)>,
}

impl Cluster {
    /// Without `estimates`, only the jobs that hold a reservation have an expected start.
    pub(crate) fn queue_snapshot(&self, estimates: bool, now: Timestamp) -> QueueSnapshot {
        let mut findings = self.findings.clone();
        if estimates {
            for (job, start) in self.estimate_starts(now).0 {
                // A job holds a reservation in one partition, and may start sooner in another.
                let has_choice =
                    self.queued(job).is_some_and(|job| job.spec.partitions().count() > 1);
                let known = findings.starts.entry(job).or_insert(start);
                *known = if has_choice { start.min(*known) } else { *known };
            }
        }
        let reservations = self
            .nodes
            .reservations()
            .map(|known| (known.name.clone(), (known.is_active(now), known.start)));
        QueueSnapshot {
            config: self.config.clone(),
            fair_share: self.fair_share.clone(),
            findings,
            at_job_limit: self.census.users().filter(|uid| self.is_at_job_limit(*uid)).collect(),
            reservations: reservations.collect(),
        }
    }

    /// Gives each job in turn the earliest slot that leaves those ahead of it theirs.
    fn estimate_starts(&self, now: Timestamp) -> (BTreeMap<JobId, Timestamp>, Plan) {
        let (mut plan, mut walk, mut starts) =
            (Plan::new(now), Walk::new(self, now), BTreeMap::new());
        let (depth, mut placed, mut spent) = (self.config.policy.backfill_depth, 0, 0);
        let is_wanted = |lane: &Lane, user: Option<u32>| {
            self.reservation_obstacle(&lane.reservation, now).is_none()
                && user.is_none_or(|uid| !self.is_at_job_limit(uid))
        };
        while let Some(candidate) = walk.next(self, is_wanted)
            && spent < ESTIMATE_BUDGET
            && placed < depth
        {
            spent += 1;
            let Some(job) = self.queued(candidate.job).filter(|job| !starts.contains_key(&job.id))
            else {
                continue;
            };
            let partitions = job.spec.partitions().filter_map(|name| self.nodes.partition_id(name));
            let fits: Vec<Fit<'_>> = partitions
                .filter_map(|id| Fit::new(self, &job.spec, job.limit(), id).ok())
                .collect();
            // Every task of an array goes before the next job, as far as its quota allows.
            for _ in 0..job.count().min(self.quota(job)).min(depth - placed) {
                let slots = fits.iter().filter_map(|fit| Some((fit, plan.earliest(fit)?)));
                let best = slots.min_by_key(|(_, slot)| slot.start);
                // A look costs more the more has been promised of the node.
                let nodes = self.nodes[candidate.lane.partition].members.len().max(1);
                spent += plan.work.take() * (1 + u64::from(placed) / nodes as u64);
                let Some((fit, slot)) = best else { break };
                placed += 1;
                starts.entry(job.id).or_insert(slot.start);
                if slot.start == Timestamp::MAX {
                    plan.close(fit, &slot.layout);
                } else if self.config.policy.backfill {
                    plan.claim(fit, &slot.layout, fit.window(slot.start), &nobody);
                } else {
                    plan.set_aside(fit, &slot.layout, slot.start);
                }
                if spent >= ESTIMATE_BUDGET {
                    break;
                }
            }
        }
        (starts, plan)
    }

    /// When and where the job would start if it joined the end of the queue, in Slurm's words.
    pub(super) fn forecast(&self, job: &Job, now: Timestamp) -> String {
        let (_, plan) = self.estimate_starts(now);
        let partitions = job.spec.partitions().filter_map(|name| self.nodes.partition_id(name));
        let fits = partitions.filter_map(|id| Fit::new(self, &job.spec, job.limit(), id).ok());
        let slots = fits.filter_map(|fit| Some((plan.earliest(&fit)?, fit)));
        let best = slots.min_by_key(|(slot, _)| slot.start);
        let Some((slot, fit)) = best.filter(|(slot, _)| slot.start < Timestamp::MAX) else {
            return format!("Job {} would be accepted, but its start cannot be foreseen", job.id);
        };
        let cpus = slot.layout.iter().map(|(id, tasks)| {
            let node = &self.nodes[*id];
            if job.spec.exclusive {
                node.pool.total.cpus
            } else {
                fit.appetite(node).needs(*tasks).cpus
            }
        });
        format!(
            "Job {} to start at {} using {} processors on nodes {} in partition {}",
            job.id,
            LocalTime(job.spec.begin.map_or(slot.start, |begin| begin.max(slot.start))),
            cpus.sum::<u32>(),
            slot.layout.iter().map(|(id, _)| self.nodes[*id].name.clone()).collect::<HostList>(),
            fit.partition.config.name
        )
    }
}

impl QueueSnapshot {
    pub(crate) fn obstacle(&self, job: &Job) -> Option<Obstacle> {
        let spec = &job.spec;
        Some(match self.reservations.get(&spec.reservation) {
            _ if job.phase != (Phase::Pending { hold: None }) => return None,
            _ if spec.dependency.state() != ConditionState::Met => Obstacle::Dependency,
            _ if job.queued_at.is_none() => Obstacle::BeginTime,
            None if !spec.reservation.is_empty() => Obstacle::ReservationGone,
            Some((false, _)) => Obstacle::Reservation,
            _ if self.at_job_limit.contains(&job.owner.uid) => Obstacle::UserJobLimit,
            _ if !spec
                .partitions()
                .any(|name| self.config.partitions.iter().any(|known| known.name == name)) =>
            {
                Obstacle::PartitionConfig
            }
            _ => self.findings.obstacles.get(&job.id).copied().unwrap_or(Obstacle::Priority),
        })
    }

    pub(crate) fn expected_start(&self, job: &Job) -> Option<Timestamp> {
        match self.obstacle(job)? {
            Obstacle::BeginTime => job.spec.begin,
            Obstacle::Dependency => {
                job.spec.dependency.due().and_then(|due| job.spec.begin.max(Some(due)))
            }
            Obstacle::Reservation => {
                self.reservations.get(&job.spec.reservation).map(|(_, start)| *start)
            }
            _ => self.findings.starts.get(&job.id).copied().filter(|start| *start < Timestamp::MAX),
        }
    }

    pub(crate) fn priority(&self, job: &Job, now: Timestamp) -> Option<i64> {
        matches!(job.phase, Phase::Pending { .. })
            .then(|| priority(&self.config, &self.fair_share, job, now))
    }
}
