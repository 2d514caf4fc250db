//! Indexes over the unfinished jobs, so that no event has to scan them all.

use std::collections::{BTreeMap, BTreeSet};
use std::ffi::OsString;

use crane_model::{ConditionState, Job, JobId};

#[derive(Default)]
pub(super) struct Census {
    /// Each array's records.
    families: Index<JobId, JobId>,
    /// By the id that one of their conditions names.
    dependents: Index<JobId, JobId>,
    /// Array or job ids, and record ids, by owner and name.
    namesakes: Index<(u32, OsString), (JobId, JobId)>,
    by_user: BTreeMap<u32, Counts>,
    running_tasks: BTreeMap<JobId, u32>,
}

#[derive(Clone, Copy, Debug, Default)]
pub(super) struct Counts {
    pub unfinished: u64,
    pub running: u64,
}

/// Most keys have one value, so a set for each would waste memory.
struct Index<K, V>(BTreeSet<(K, Option<V>)>);

impl<K, V> Default for Index<K, V> {
    fn default() -> Self {
        Self(BTreeSet::new())
    }
}

impl<K: Ord + Clone, V: Ord + Copy> Index<K, V> {
    fn set(&mut self, key: K, value: V, is_present: bool) {
        let entry = (key, Some(value));
        if is_present {
            self.0.insert(entry)
        } else {
            self.0.remove(&entry)
        };
    }

    fn get(&self, key: K) -> impl Iterator<Item = V> + use<'_, K, V> {
        let entries = self.0.range((key.clone(), None)..);
        entries.map_while(move |(other, value)| value.filter(|_| *other == key))
    }
}

impl Census {
    /// Take a job out before changing it, and put it back after.
    pub(super) fn set(&mut self, job: &Job, is_present: bool) {
        self.count(job, is_present);
        if job.array.is_some() {
            self.families.set(job.family(), job.id, is_present);
        }
        self.namesakes.set(
            (job.owner.uid, job.spec.name.clone()),
            (job.family(), job.id),
            is_present,
        );
        self.set_dependent(job, is_present);
    }

    /// The part of [`Self::set`] that depends on the job's tasks and phase.
    pub(super) fn count(&mut self, job: &Job, is_present: bool) {
        let adjust = |count: &mut u64, by: u32| {
            *count = if is_present { *count + u64::from(by) } else { *count - u64::from(by) }
        };
        let (counts, is_running) =
            (self.by_user.entry(job.owner.uid).or_default(), job.run().is_some());
        adjust(&mut counts.unfinished, job.count());
        adjust(&mut counts.running, is_running.into());
        if job.array.is_some() {
            let running = self.running_tasks.remove(&job.family()).unwrap_or(0);
            let running = if is_present {
                running + u32::from(is_running)
            } else {
                running - u32::from(is_running)
            };
            self.running_tasks.extend((running > 0).then_some((job.family(), running)));
        }
    }

    /// A job whose dependency is settled hears no more of others.
    pub(super) fn set_dependent(&mut self, job: &Job, is_present: bool) {
        let dependency = &job.spec.dependency;
        let is_waiting = is_present && dependency.state() == ConditionState::Open;
        for target in dependency.conditions.iter().filter_map(|condition| condition.target.as_ref())
        {
            self.dependents.set(target.job, job.id, is_waiting);
        }
    }

    /// The records that an id might refer to. Some may have ended.
    pub(super) fn kin(&self, id: JobId) -> impl Iterator<Item = JobId> + use<'_> {
        std::iter::once(id).chain(self.families.get(id).filter(move |member| *member != id))
    }

    pub(super) fn dependents(&self, job: &Job) -> BTreeSet<JobId> {
        self.dependents.get(job.id).chain(self.dependents.get(job.family())).collect()
    }

    /// The oldest submission with this job's owner and name.
    pub(super) fn first_namesake(&self, job: &Job) -> Option<JobId> {
        self.namesakes.get((job.owner.uid, job.spec.name.clone())).next().map(|(family, _)| family)
    }

    pub(super) fn users(&self) -> impl Iterator<Item = u32> {
        self.by_user.keys().copied()
    }

    pub(super) fn of_user(&self, uid: u32) -> Counts {
        self.by_user.get(&uid).copied().unwrap_or_default()
    }

    pub(super) fn running_tasks(&self, array: JobId) -> u32 {
        self.running_tasks.get(&array).copied().unwrap_or(0)
    }
}
