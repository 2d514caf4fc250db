//! The indexes over unfinished jobs, which spare every event a scan of them all.
//!
//! A job's entries in all of them follow from its [`IndexKeys`]. To add an index, add its key there
//! and maintain it in [`JobIndex::replace`].

use std::collections::BTreeSet;
use std::ffi::OsString;
use std::sync::Arc;

use crane_model::job::{ConditionState, Job, JobId};

use super::active::ActiveJob;
use super::queue::{Queue, QueueEntry};
use crate::core::limits::{Charge, LimitUsage};

/// The default is a job that is not in the table.
#[derive(Default)]
pub(super) struct IndexKeys {
    array_job_id: Option<JobId>,
    /// The owner and the name, and the id of the submission.
    name: Option<((u32, OsString), JobId)>,
    /// The jobs that its dependency names, while that is undecided.
    awaited: Vec<JobId>,
    is_running: bool,
    charge: Option<Charge>,
    queue: Option<QueueEntry>,
}

impl IndexKeys {
    pub(super) fn of(active: &ActiveJob) -> Self {
        let job = active.job();
        let dependency = &job.spec.dependency;
        let targets = dependency.conditions.iter().filter_map(|it| Some(it.target.as_ref()?.job));
        let is_waiting = dependency.state() == ConditionState::Open;
        Self {
            array_job_id: job.array.as_ref().map(|slice| slice.job),
            name: Some((name_key(job), job.array_job_id())),
            awaited: if is_waiting { targets.collect() } else { Vec::new() },
            is_running: active.is_running(),
            charge: Some(Charge::of(job)),
            queue: QueueEntry::of(active),
        }
    }
}

pub(super) struct JobIndex {
    by_array: MultiMap<JobId, JobId>,
    by_awaited_job: MultiMap<JobId, JobId>,
    /// The values are a submission's id and a record's id.
    by_name: MultiMap<(u32, OsString), (JobId, JobId)>,
    pub running: BTreeSet<JobId>,
    pub usage: Arc<LimitUsage>,
    pub queue: Queue,
    /// Whether a job has entered, left or moved within the queue since this was last cleared.
    pub queue_changed: bool,
}

impl JobIndex {
    pub(super) fn new(queue: Queue) -> Self {
        Self {
            by_array: MultiMap::new(),
            by_awaited_job: MultiMap::new(),
            by_name: MultiMap::new(),
            running: BTreeSet::new(),
            usage: Arc::default(),
            queue,
            queue_changed: false,
        }
    }

    /// Touches only the indexes whose keys differ.
    pub(super) fn replace(&mut self, id: JobId, old: IndexKeys, new: IndexKeys) {
        let with_id = |key| (key, id);
        if old.array_job_id != new.array_job_id {
            self.by_array.replace(old.array_job_id.map(with_id), new.array_job_id.map(with_id));
        }
        if old.awaited != new.awaited {
            let [old, new] = [old.awaited, new.awaited].map(|ids| ids.into_iter().map(with_id));
            self.by_awaited_job.replace(old, new);
        }
        if old.name != new.name {
            let entry = |(name, submission)| (name, (submission, id));
            self.by_name.replace(old.name.map(entry), new.name.map(entry));
        }
        match (old.is_running, new.is_running) {
            (false, true) => drop(self.running.insert(id)),
            (true, false) => drop(self.running.remove(&id)),
            _ => {}
        }
        if old.charge != new.charge {
            let usage = Arc::make_mut(&mut self.usage);
            new.charge.into_iter().for_each(|charge| usage.charge(charge));
            old.charge.into_iter().for_each(|charge| usage.release(charge));
        }
        if old.queue != new.queue {
            old.queue.iter().for_each(|entry| self.queue.remove(id, entry));
            new.queue.iter().for_each(|entry| self.queue.insert(id, entry));
            self.queue_changed = true;
        }
    }

    pub(super) fn array_records(&self, array: JobId) -> impl Iterator<Item = JobId> {
        self.by_array.get(array)
    }

    pub(super) fn dependents(&self, job: JobId) -> impl Iterator<Item = JobId> {
        self.by_awaited_job.get(job)
    }

    pub(super) fn oldest_with_name(&self, job: &Job) -> Option<JobId> {
        self.by_name.get(name_key(job)).next().map(|(submission, _)| submission)
    }
}

fn name_key(job: &Job) -> (u32, OsString) {
    (job.owner.uid, job.spec.name.clone())
}

/// One set of pairs. Most keys have one value, so a set for each key would waste memory.
struct MultiMap<K, V>(BTreeSet<(K, Option<V>)>);

impl<K: Ord + Clone, V: Ord + Copy> MultiMap<K, V> {
    fn new() -> Self {
        Self(BTreeSet::new())
    }

    fn replace<I: IntoIterator<Item = (K, V)>>(&mut self, old: I, new: I) {
        for (key, value) in old {
            self.0.remove(&(key, Some(value)));
        }
        self.0.extend(new.into_iter().map(|(key, value)| (key, Some(value))));
    }

    fn get(&self, key: K) -> impl Iterator<Item = V> + use<'_, K, V> {
        // `None` sorts before every value.
        let entries = self.0.range((key.clone(), None)..);
        entries.map_while(move |(other, value)| value.filter(|_| *other == key))
    }
}
