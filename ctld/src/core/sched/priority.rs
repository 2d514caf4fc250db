//! Priority, and the order in which pending jobs are tried.
//!
//! ```text
//! priority = PriorityWeightAge × days waited + PriorityWeightFairShare × fair share
//!          + PriorityWeightPartition × the partition's priority ÷ the highest partition's − nice
//! ```

use std::cmp::Reverse;
use std::collections::{BinaryHeap, btree_set};

use crane_model::config::PreemptMode;
use crane_model::job::{Job, JobId};
use jiff::Timestamp;

use crate::core::capacity::Capacity;
use crate::core::fair_share::FairShare;
use crate::core::jobs::{Queue, QueueGroup, QueueKey, SubQueue};
use crate::core::partitions::Partition;

#[derive(Clone, Copy)]
pub(super) struct Priorities<'a> {
    pub capacity: &'a Capacity,
    pub fair_share: &'a FairShare,
    pub now: Timestamp,
}

impl<'a> Priorities<'a> {
    /// The job's priority in points, in the best of its partitions.
    pub(super) fn of(self, job: &Job) -> i64 {
        let weight_age = self.capacity.config.policy.weight_age;
        let key =
            QueueKey::by_priority(weight_age, job.queued_at.unwrap_or(self.now), job.spec.nice);
        let partitions = self.capacity.partitions.of_job(&job.spec);
        let best = partitions.map(|partition| partition.config.priority).max().unwrap_or(0);
        let base = self.base(best, job.owner.uid, &job.spec.account);
        ((base - key.0) / QueueKey::UNITS_PER_POINT) as i64
    }

    /// The queue's jobs, best first.
    pub(super) fn iter(self, queue: &'a Queue) -> PriorityIter<'a> {
        let starvation_age = self.capacity.config.policy.starvation_age.as_micros() as i128;
        let starving_since = QueueKey(QueueKey::by_waiting_time(self.now).0 - starvation_age);
        let mut iter = PriorityIter { fronts: BinaryHeap::new(), groups: Vec::new() };
        for (group, jobs) in queue.groups() {
            let partition = &self.capacity.partitions[group.sub_queue.partition];
            let (base, jobs) = match &group.owner {
                Some((uid, account)) => {
                    (self.base(partition.config.priority, *uid, account), jobs.range(..))
                }
                None => (0, jobs.range(..=(starving_since, JobId(u64::MAX)))),
            };
            iter.groups.push(GroupCursor { group, class: Class::of(group, partition), base, jobs });
            iter.advance(iter.groups.len() - 1);
        }
        iter
    }

    /// The part of a priority that is the same for every job of a group. A job's priority is this
    /// minus its [`QueueKey`].
    fn base(self, partition_priority: u32, uid: u32, account: &str) -> i128 {
        let (config, policy) = (&self.capacity.config, &self.capacity.config.policy);
        let highest = config.partitions.iter().map(|partition| partition.priority).max();
        let highest = highest.unwrap_or(0).max(1);
        let points = f64::from(policy.weight_fair_share)
            * self.fair_share.factor(uid, account, self.now)
            + f64::from(policy.weight_partition) * f64::from(partition_priority)
                / f64::from(highest);
        (points * QueueKey::UNITS_PER_POINT as f64) as i128
            + QueueKey::by_priority(policy.weight_age, self.now, 0).0
    }
}

/// What is compared before priority, field by field. Higher goes first.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Class {
    /// A reservation's own jobs go before any job that would borrow its nodes.
    in_reservation: bool,
    tier: u32,
    is_starving: bool,
}

impl Class {
    fn of(group: &QueueGroup, partition: &Partition) -> Self {
        let is_starving = group.owner.is_none();
        // A starving job goes before every tier, unless it is preemptible: that one would only take
        // back the nodes that it was preempted from.
        let passes_tiers = is_starving && partition.config.preempt_mode == PreemptMode::Off;
        Self {
            in_reservation: !group.sub_queue.reservation.is_empty(),
            tier: if passes_tiers { u32::MAX } else { partition.config.tier },
            is_starving,
        }
    }
}

/// A job in one of its partitions.
#[derive(Clone, Copy, Debug)]
pub(super) struct Candidate<'a> {
    pub job: JobId,
    pub sub_queue: &'a SubQueue,
    pub class: Class,
}

/// Merges the queue's groups. A job comes once for each of its partitions, and a starving job comes
/// twice in each: first by waiting time, and later by priority.
pub(super) struct PriorityIter<'a> {
    /// Each group's next job, with its priority and the group's index.
    fronts: BinaryHeap<(Class, i128, Reverse<JobId>, usize)>,
    groups: Vec<GroupCursor<'a>>,
}

struct GroupCursor<'a> {
    group: &'a QueueGroup,
    class: Class,
    base: i128,
    jobs: btree_set::Range<'a, (QueueKey, JobId)>,
}

impl<'a> PriorityIter<'a> {
    /// The next job of a group that `is_wanted`. The rest of a group that is not wanted is skipped
    /// for good, at no cost.
    pub(super) fn next(
        &mut self,
        is_wanted: impl Fn(&QueueGroup) -> bool,
    ) -> Option<Candidate<'a>> {
        loop {
            let (class, _, Reverse(job), index) = self.fronts.pop()?;
            let group = self.groups[index].group;
            if is_wanted(group) {
                self.advance(index);
                return Some(Candidate { job, sub_queue: &group.sub_queue, class });
            }
        }
    }

    fn advance(&mut self, index: usize) {
        let GroupCursor { class, base, jobs, .. } = &mut self.groups[index];
        if let Some((key, job)) = jobs.next() {
            self.fronts.push((*class, *base - key.0, Reverse(*job), index));
        }
    }
}
