//! Priority, and the order in which pending jobs are tried.
//!
//! ```text
//! priority = PriorityWeightAge × days waited + PriorityWeightFairShare × fair share
//!          + PriorityWeightPartition × the partition's priority ÷ the highest partition's − nice
//! ```

use std::cmp::Reverse;
use std::collections::{BTreeSet, BinaryHeap, btree_set};
use std::ops::Bound;

use crane_model::config::PreemptMode;
use crane_model::job::{Job, JobId};
use jiff::Timestamp;

use crate::core::capacity::Capacity;
use crate::core::fair_share::FairShare;
use crate::core::jobs::{Queue, QueueGroup, QueueKey};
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

    /// The last position, in order of waiting time, at which a job is starving.
    pub(super) fn last_starving(self) -> Position {
        let starvation_age = self.capacity.config.policy.starvation_age.as_micros() as i128;
        (QueueKey(QueueKey::by_waiting_time(self.now).0 - starvation_age), JobId(u64::MAX))
    }

    /// The queue's jobs, best first.
    pub(super) fn iter(self, queue: &'a Queue) -> PriorityIter<'a> {
        let mut iter = PriorityIter::default();
        for (group, all) in queue.groups() {
            let partition = &self.capacity.partitions[group.sub_queue.partition];
            let (base, last) = match &group.owner {
                Some((uid, account)) => (self.base(partition.config.priority, *uid, account), None),
                None => (0, Some(self.last_starving())),
            };
            let (class, rest) = (Class::of(group, partition), all.range(..));
            iter.groups.push(GroupCursor { group, class, base, all, rest, last });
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

/// A job's place in a group.
pub(super) type Position = (QueueKey, JobId);

/// A job in one of its partitions.
#[derive(Clone, Copy, Debug)]
pub(super) struct Candidate<'a> {
    pub job: JobId,
    pub key: QueueKey,
    pub group: &'a QueueGroup,
    pub class: Class,
}

/// A job's class, priority and id, and its group's index. The greatest goes first.
type Rank = (Class, i128, Reverse<JobId>, usize);

/// Merges the queue's groups. A job comes once for each of its partitions, and a starving job comes
/// twice in each: first by waiting time, and later by priority.
#[derive(Default)]
pub(super) struct PriorityIter<'a> {
    /// Each group's next job, apart from the group of `current`.
    fronts: BinaryHeap<Rank>,
    groups: Vec<GroupCursor<'a>>,
    /// The job that was returned last, unless its group has been paused.
    current: Option<Rank>,
    paused: Vec<usize>,
}

struct GroupCursor<'a> {
    group: &'a QueueGroup,
    class: Class,
    base: i128,
    all: &'a BTreeSet<Position>,
    rest: btree_set::Range<'a, Position>,
    /// Set if the jobs after it are left out.
    last: Option<Position>,
}

impl<'a> PriorityIter<'a> {
    /// The next job of a group that `is_wanted`. The rest of a group that is not wanted is skipped
    /// for good, at no cost.
    pub(super) fn next(
        &mut self,
        is_wanted: impl Fn(&QueueGroup) -> bool,
    ) -> Option<Candidate<'a>> {
        if let Some((.., index)) = self.current.take() {
            self.advance(index);
        }
        loop {
            let rank @ (class, priority, Reverse(job), index) = self.fronts.pop()?;
            let GroupCursor { group, base, .. } = self.groups[index];
            if is_wanted(group) {
                self.current = Some(rank);
                return Some(Candidate { job, key: QueueKey(base - priority), group, class });
            }
        }
    }

    /// Leaves out the further jobs of the last job's group, until [`Self::resume_groups`].
    pub(super) fn pause_group(&mut self) {
        self.paused.extend(self.current.take().map(|(.., index)| index));
    }

    /// The paused groups go on with their jobs that rank after the one returned last.
    pub(super) fn resume_groups(&mut self) {
        let Some((class, priority, Reverse(job), current)) = self.current else { return };
        while let Some(index) = self.paused.pop() {
            let cursor = &mut self.groups[index];
            if cursor.class == class {
                let same_rank = (QueueKey(cursor.base - priority), job);
                let bound = if index < current { Bound::Included } else { Bound::Excluded };
                cursor.rest = cursor.all.range((bound(same_rank), Bound::Unbounded));
                self.advance(index);
            }
        }
    }

    fn advance(&mut self, index: usize) {
        let GroupCursor { class, base, rest, last, .. } = &mut self.groups[index];
        if let Some((key, job)) = rest.next().filter(|it| last.is_none_or(|last| **it <= last)) {
            self.fronts.push((*class, *base - key.0, Reverse(*job), index));
        }
    }
}
