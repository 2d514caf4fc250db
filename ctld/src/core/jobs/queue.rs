//! The queue: the pending jobs that are eligible to start.
//!
//! All jobs age at the same rate, and all of one user's jobs in one account have the same fair
//! share. So the order within such a group never changes, and each group is kept sorted. A
//! scheduling pass merges the groups instead of sorting the jobs.
//!
//! Jobs that have a [`Blocker`] are in groups of their own, so that a pass can skip them together.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use crane_model::config::Config;
use crane_model::job::{Job, JobId};
use jiff::Timestamp;

use super::active::ActiveJob;
use super::blocker::{Blocker, Revisions};
use crate::core::capacity::Capacity;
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
    pub blocker: Option<Blocker>,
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

/// The queued jobs that have a blocker.
#[derive(Clone, Default)]
pub(crate) struct BlockedJobs(BTreeMap<JobId, BlockedJob>);

#[derive(Clone)]
struct BlockedJob {
    waiting_since: Timestamp,
    /// In each partition where it has one.
    blockers: Vec<(PartitionId, Blocker)>,
}

impl BlockedJobs {
    pub(crate) fn blockers(&self, id: JobId) -> impl Iterator<Item = &Blocker> {
        self.0.get(&id).into_iter().flat_map(|job| &job.blockers).map(|(_, blocker)| blocker)
    }

    /// The job's position in order of waiting time, without unpacking the job.
    pub(crate) fn waiting_key(&self, id: JobId) -> Option<QueueKey> {
        Some(QueueKey::by_waiting_time(self.0.get(&id)?.waiting_since))
    }
}

pub(crate) struct Queue {
    order: QueueOrder,
    groups: BTreeMap<QueueGroup, BTreeSet<(QueueKey, JobId)>>,
    blocked: Arc<BlockedJobs>,
    revisions: Revisions,
}

impl Queue {
    pub(super) fn new(order: QueueOrder) -> Self {
        Self {
            order,
            groups: BTreeMap::new(),
            blocked: Arc::default(),
            revisions: Revisions::default(),
        }
    }

    pub(super) fn order(&self) -> &QueueOrder {
        &self.order
    }

    pub(crate) fn groups(&self) -> &BTreeMap<QueueGroup, BTreeSet<(QueueKey, JobId)>> {
        &self.groups
    }

    pub(crate) fn blocked(&self) -> &Arc<BlockedJobs> {
        &self.blocked
    }

    pub(crate) fn revisions(&self) -> &Revisions {
        &self.revisions
    }

    pub(super) fn observe(&mut self, capacity: &Capacity, now: Timestamp) {
        self.revisions.observe(capacity, now);
    }

    pub(super) fn running_job_changed(&mut self) {
        self.revisions.runs += 1;
    }

    pub(super) fn insert(&mut self, id: JobId, entry: &QueueEntry) {
        for (group, key) in positions(&self.order, entry, self.blocked.0.get(&id)) {
            self.groups.entry(group).or_default().insert((key, id));
        }
    }

    /// If the job may have blockers, call [`Self::clear_blockers`] first.
    pub(super) fn remove(&mut self, id: JobId, entry: &QueueEntry) {
        for (group, key) in positions(&self.order, entry, self.blocked.0.get(&id)) {
            let Some(jobs) = self.groups.get_mut(&group) else { continue };
            jobs.remove(&(key, id));
            if jobs.is_empty() {
                self.groups.remove(&group);
            }
        }
    }

    pub(super) fn set_blocker(
        &mut self,
        id: JobId,
        entry: &QueueEntry,
        partition: PartitionId,
        blocker: Option<Blocker>,
    ) {
        self.remove(id, entry);
        let blocked = &mut Arc::make_mut(&mut self.blocked).0;
        let old = blocked.remove(&id).into_iter().flat_map(|job| job.blockers);
        let mut blockers = Vec::from_iter(blocker.map(|blocker| (partition, blocker)));
        blockers.extend(old.filter(|(other, _)| *other != partition));
        if !blockers.is_empty() {
            blocked.insert(id, BlockedJob { waiting_since: entry.waiting_since, blockers });
        }
        self.insert(id, entry);
    }

    pub(super) fn clear_blockers(&mut self, id: JobId, entry: &QueueEntry) {
        if self.blocked.0.contains_key(&id) {
            self.remove(id, entry);
            Arc::make_mut(&mut self.blocked).0.remove(&id);
            self.insert(id, entry);
        }
    }
}

/// A job is in two groups for each of its partitions that still exists.
fn positions(
    order: &QueueOrder,
    job: &QueueEntry,
    blocked: Option<&BlockedJob>,
) -> impl Iterator<Item = (QueueGroup, QueueKey)> {
    let partitions = job.partitions.split(',').filter_map(|name| order.partitions.get(name));
    partitions.flat_map(move |&partition| {
        let blocker = blocked.and_then(|it| it.blockers.iter().find(|(id, _)| *id == partition));
        let group = |owner| QueueGroup {
            sub_queue: SubQueue { partition, reservation: job.reservation.clone() },
            owner,
            blocker: blocker.map(|(_, blocker)| blocker.clone()),
        };
        let by_priority = QueueKey::by_priority(order.weight_age, job.queued_at, job.nice);
        [
            (group(None), QueueKey::by_waiting_time(job.waiting_since)),
            (group(Some(job.owner.clone())), by_priority),
        ]
    })
}
