//! The queue: the pending jobs that are eligible to start.
//!
//! All jobs age at the same rate, and all of one user's jobs in one account have the same fair
//! share. So the order within such a group never changes, and each group is kept sorted. A
//! scheduling pass merges the groups instead of sorting the jobs.

use std::collections::{BTreeMap, BTreeSet};

use crane_model::config::Config;
use crane_model::job::{Job, JobId};
use jiff::Timestamp;

use super::active::ActiveJob;
use crate::core::partitions::{PartitionId, PartitionTable};

/// Jobs that compete for the same nodes. Nodes are set aside for the top job of each sub-queue.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct SubQueue {
    pub partition: PartitionId,
    /// Empty for the jobs that name no reservation.
    pub reservation: String,
}

/// Jobs whose order among themselves is fixed.
#[derive(Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct QueueGroup {
    pub sub_queue: SubQueue,
    /// A uid and an account, whose jobs are in priority order. `None` is the group of all of the
    /// sub-queue's jobs, in order of waiting time, which finds those that are starving.
    pub owner: Option<(u32, String)>,
}

/// A job's position in a group; lower goes first. In an owner's group it is what the job's own age
/// and nice value subtract from its priority. Otherwise it is the start of its wait, in microseconds.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct QueueKey(pub i128);

impl QueueKey {
    /// Priorities are held in this many units to a point. `PriorityWeightAge` is in points a day,
    /// so a second of age is then a whole number of units.
    pub(crate) const UNITS_PER_POINT: i128 = 86_400;

    pub(crate) fn by_priority(weight_age: u32, queued_at: Timestamp, nice: i32) -> Self {
        let age = i128::from(weight_age) * i128::from(queued_at.as_second());
        Self(age + i128::from(nice) * Self::UNITS_PER_POINT)
    }

    pub(crate) fn by_waiting_time(since: Timestamp) -> Self {
        Self(since.as_microsecond().into())
    }
}

/// The settings that the queue's order depends on. When they change, the queue is rebuilt.
#[derive(PartialEq)]
pub(crate) struct QueueOrder {
    weight_age: u32,
    partitions: BTreeMap<String, PartitionId>,
}

impl QueueOrder {
    pub(crate) fn new(config: &Config, partitions: &PartitionTable) -> Self {
        let partitions = partitions.iter().map(|known| (known.config.name.clone(), known.id));
        Self { weight_age: config.policy.weight_age, partitions: partitions.collect() }
    }
}

/// All that the queue needs to know of a job.
#[derive(PartialEq)]
pub(super) struct QueueEntry {
    partitions: String,
    reservation: String,
    owner: (u32, String),
    nice: i32,
    queued_at: Timestamp,
    /// An array does not count as starving while its tasks are being started.
    waiting_since: Timestamp,
}

impl QueueEntry {
    /// `None` unless the job is pending and eligible.
    pub(super) fn of(active: &ActiveJob) -> Option<Self> {
        let job = active.job();
        let queued_at = queued_at(job)?;
        Some(Self {
            partitions: job.spec.partition.clone(),
            reservation: job.spec.reservation.clone(),
            owner: (job.owner.uid, job.spec.account.clone()),
            nice: job.spec.nice,
            queued_at,
            waiting_since: active.last_task_started.map_or(queued_at, |last| last.max(queued_at)),
        })
    }
}

/// When the job entered the queue, if it is there now.
pub(super) fn queued_at(job: &Job) -> Option<Timestamp> {
    job.queued_at.filter(|_| job.run().is_none())
}

pub(crate) struct Queue {
    order: QueueOrder,
    groups: BTreeMap<QueueGroup, BTreeSet<(QueueKey, JobId)>>,
}

impl Queue {
    pub(super) fn new(order: QueueOrder) -> Self {
        Self { order, groups: BTreeMap::new() }
    }

    pub(super) fn order(&self) -> &QueueOrder {
        &self.order
    }

    pub(crate) fn groups(&self) -> &BTreeMap<QueueGroup, BTreeSet<(QueueKey, JobId)>> {
        &self.groups
    }

    pub(super) fn insert(&mut self, id: JobId, entry: &QueueEntry) {
        for (group, key) in positions(&self.order, entry) {
            self.groups.entry(group).or_default().insert((key, id));
        }
    }

    pub(super) fn remove(&mut self, id: JobId, entry: &QueueEntry) {
        for (group, key) in positions(&self.order, entry) {
            let Some(jobs) = self.groups.get_mut(&group) else { continue };
            jobs.remove(&(key, id));
            if jobs.is_empty() {
                self.groups.remove(&group);
            }
        }
    }
}

/// A job is in two groups for each of its partitions that still exists.
fn positions(order: &QueueOrder, job: &QueueEntry) -> impl Iterator<Item = (QueueGroup, QueueKey)> {
    let partitions = job.partitions.split(',').filter_map(|name| order.partitions.get(name));
    partitions.flat_map(|&partition| {
        let group = |owner| QueueGroup {
            sub_queue: SubQueue { partition, reservation: job.reservation.clone() },
            owner,
        };
        let by_priority = QueueKey::by_priority(order.weight_age, job.queued_at, job.nice);
        [
            (group(None), QueueKey::by_waiting_time(job.waiting_since)),
            (group(Some(job.owner.clone())), by_priority),
        ]
    })
}
