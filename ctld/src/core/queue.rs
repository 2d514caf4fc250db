//! The jobs that are free to start, and the order in which they are tried.
//!
//! ```text
//! priority = PriorityWeightAge × days waited + PriorityWeightFairShare × fair share
//!          + PriorityWeightPartition × the partition's share of the highest priority − nice
//! ```
//!
//! All jobs age at one rate, and fair share is the same for all of one user's jobs in one account.
//! So within such a group the order never changes, and a pass merges the groups instead of sorting
//! the jobs.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet, BinaryHeap};
use std::ops::Bound::{Excluded, Unbounded};

use crane_model::{Config, Job, JobId, PreemptMode};
use jiff::Timestamp;

use super::Cluster;
use super::fair_share::FairShare;
use super::nodes::{Nodes, PartitionId};

/// Priorities are kept in units of this fraction of a point, so that a second of age is whole.
const DAY: i128 = 86_400;

/// Jobs that compete for the same nodes. The first blocked job of each lane reserves.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Lane {
    pub partition: PartitionId,
    pub reservation: String,
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
struct Group {
    lane: Lane,
    /// A user and an account. `None` is the whole lane, by age.
    holder: Option<(u32, String)>,
}

/// Where a job stands in its groups. Lower goes first.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct Ticket {
    standing: i128,
    /// For an array, since its last task started: it does not starve while it gets turns.
    waiting_since: Timestamp,
}

impl Ticket {
    pub(super) fn new(config: &Config, job: &Job, queued_at: Timestamp) -> Self {
        let age = i128::from(config.policy.weight_age) * i128::from(queued_at.as_second());
        Self { standing: age + i128::from(job.spec.nice) * DAY, waiting_since: queued_at }
    }

    pub(super) fn restarted(self, now: Timestamp) -> Self {
        Self { waiting_since: now, ..self }
    }
}

#[derive(Default)]
pub(super) struct Queue {
    groups: BTreeMap<Group, BTreeSet<(i128, JobId)>>,
}

impl Queue {
    /// Moves the job from one ticket to another. `None` is out of the queue.
    pub(super) fn update(
        &mut self,
        job: &Job,
        nodes: &Nodes,
        from: Option<Ticket>,
        to: Option<Ticket>,
    ) {
        for partition in job.spec.partitions().filter_map(|name| nodes.partition_id(name)) {
            for holder in [None, Some((job.owner.uid, job.spec.account.clone()))] {
                let by_age = holder.is_none();
                let key = |ticket: Ticket| {
                    (
                        if by_age {
                            ticket.waiting_since.as_microsecond().into()
                        } else {
                            ticket.standing
                        },
                        job.id,
                    )
                };
                let group = Group {
                    lane: Lane { partition, reservation: job.spec.reservation.clone() },
                    holder,
                };
                let members = self.groups.entry(group.clone()).or_default();
                from.map(|ticket| members.remove(&key(ticket)));
                members.extend(to.map(key));
                if members.is_empty() {
                    self.groups.remove(&group);
                }
            }
        }
    }
}

/// The job's priority in points, in the best of its partitions.
pub(super) fn priority(config: &Config, fair_share: &FairShare, job: &Job, now: Timestamp) -> i64 {
    let standing = Ticket::new(config, job, job.queued_at.unwrap_or(now)).standing;
    let of =
        |partition| base(config, fair_share, partition, (job.owner.uid, &job.spec.account), now);
    ((job.spec.partitions().map(of).max().unwrap_or(0) - standing) / DAY) as i64
}

/// What a group's standings are taken from.
fn base(
    config: &Config,
    fair_share: &FairShare,
    partition: &str,
    (uid, account): (u32, &str),
    now: Timestamp,
) -> i128 {
    let policy = &config.policy;
    let highest =
        config.partitions.iter().map(|partition| partition.priority).max().unwrap_or(0).max(1);
    let own = config
        .partitions
        .iter()
        .find(|known| known.name == partition)
        .map_or(0, |known| known.priority);
    let points = f64::from(policy.weight_fair_share) * fair_share.factor(uid, account, now)
        + f64::from(policy.weight_partition) * f64::from(own) / f64::from(highest);
    (points * DAY as f64) as i128 + i128::from(policy.weight_age) * i128::from(now.as_second())
}

/// What goes before priority. Higher goes first.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Class {
    /// These have nodes of their own, which a borrower must not take first.
    in_reservation: bool,
    tier: u32,
    starving: bool,
}

#[derive(Clone, Debug)]
pub(super) struct Candidate {
    pub job: JobId,
    pub lane: Lane,
    pub class: Class,
}

/// Walks the queue from the best job down. The queue may change between steps.
pub(super) struct Walk {
    /// Each group's next job.
    fronts: BinaryHeap<(Class, i128, Reverse<JobId>, usize)>,
    groups: Vec<(Group, i128)>,
    /// Jobs that have waited since this moment, in microseconds, are starving.
    starving_since: i128,
}

impl Walk {
    pub(super) fn new(cluster: &Cluster, now: Timestamp) -> Self {
        let starving_since = i128::from(now.as_microsecond())
            - cluster.config.policy.starvation_age.as_micros() as i128;
        let mut walk = Self { fronts: BinaryHeap::new(), groups: Vec::new(), starving_since };
        for (group, members) in &cluster.queue.groups {
            let partition = &cluster.nodes[group.lane.partition].config.name;
            let holder = group.holder.as_ref().map(|(uid, account)| (*uid, account.as_str()));
            let base = holder.map_or(0, |holder| {
                base(&cluster.config, &cluster.fair_share, partition, holder, now)
            });
            walk.groups.push((group.clone(), base));
            walk.push(cluster, walk.groups.len() - 1, members.first());
        }
        walk
    }

    /// A starving job comes twice: by age, and later by priority. `wanted` says whether to go on with
    /// a lane's jobs of one user, or with its starving jobs.
    pub(super) fn next(
        &mut self,
        cluster: &Cluster,
        wanted: impl Fn(&Lane, Option<u32>) -> bool,
    ) -> Option<Candidate> {
        loop {
            let (class, priority, Reverse(job), index) = self.fronts.pop()?;
            let (group, base) = &self.groups[index];
            if wanted(&group.lane, group.holder.as_ref().map(|(uid, _)| *uid)) {
                let candidate = Candidate { job, lane: group.lane.clone(), class };
                let rest =
                    cluster.queue.groups.get(group).map(|members| {
                        members.range((Excluded((base - priority, job)), Unbounded))
                    });
                self.push(cluster, index, rest.and_then(|mut rest| rest.next()));
                return Some(candidate);
            }
        }
    }

    fn push(&mut self, cluster: &Cluster, index: usize, front: Option<&(i128, JobId)>) {
        let (Group { lane, holder }, base) = &self.groups[index];
        let starving = holder.is_none();
        if let Some(&(standing, job)) =
            front.filter(|(since, _)| !starving || *since <= self.starving_since)
        {
            // A job that can be preempted would only take back the nodes that it was evicted from.
            let home = &cluster.nodes[lane.partition].config;
            let passes_tiers = starving && home.preempt_mode == PreemptMode::Off;
            let tier = if passes_tiers { u32::MAX } else { home.tier };
            let class = Class { in_reservation: !lane.reservation.is_empty(), tier, starving };
            self.fronts.push((class, base - standing, Reverse(job), index));
        }
    }
}
