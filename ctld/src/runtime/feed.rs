//! The feed of changes: tells subscribers which of their jobs have changed, once the change is on disk.
//!
//! It carries job ids and no contents, and repeated changes to a job are merged. A slow subscriber
//! therefore never delays a commit, and costs no more memory than the jobs that it asked for.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use crane_model::job::JobId;
use tokio::sync::Notify;

use crate::core::Effects;

#[derive(Clone, Default)]
pub(crate) struct ChangeFeed(Arc<Mutex<Subscribers>>);

#[derive(Default)]
struct Subscribers {
    /// By job and subscription id.
    by_job: BTreeMap<(JobId, u64), Arc<Unread>>,
    last_id: u64,
}

/// The changes that one subscriber has yet to take.
#[derive(Default)]
struct Unread {
    jobs: Mutex<BTreeSet<JobId>>,
    arrived: Notify,
}

pub(crate) struct Subscription {
    feed: ChangeFeed,
    id: u64,
    jobs: Vec<JobId>,
    unread: Arc<Unread>,
}

impl ChangeFeed {
    /// Subscribe before reading the jobs, so that no change can fall between the two.
    pub(crate) fn subscribe(&self, jobs: impl IntoIterator<Item = JobId>) -> Subscription {
        let (jobs, unread) = (Vec::from_iter(jobs), Arc::<Unread>::default());
        let mut subscribers = lock(&self.0);
        subscribers.last_id += 1;
        let id = subscribers.last_id;
        subscribers.by_job.extend(jobs.iter().map(|job| ((*job, id), unread.clone())));
        Subscription { feed: self.clone(), id, jobs, unread }
    }

    /// Announces a batch that has been committed. A change to a step is a change to its job.
    pub(super) fn publish(&self, effects: &Effects) {
        let jobs = effects.jobs.iter().map(|job| job.id);
        self.publish_jobs(jobs.chain(effects.steps.iter().map(|step| step.key.job)));
    }

    fn publish_jobs(&self, changed: impl IntoIterator<Item = JobId>) {
        let subscribers = lock(&self.0);
        if subscribers.by_job.is_empty() {
            return;
        }
        for job in changed {
            for (_, unread) in subscribers.by_job.range((job, 0)..=(job, u64::MAX)) {
                lock(&unread.jobs).insert(job);
                unread.arrived.notify_one();
            }
        }
    }
}

impl Subscription {
    /// Waits for a change, and returns the jobs that have changed since the last call. Dropping the
    /// future loses none.
    pub(crate) async fn next(&mut self) -> BTreeSet<JobId> {
        loop {
            let changed = std::mem::take(&mut *lock(&self.unread.jobs));
            if !changed.is_empty() {
                return changed;
            }
            self.unread.arrived.notified().await;
        }
    }
}

impl Drop for Subscription {
    fn drop(&mut self) {
        let mut subscribers = lock(&self.feed.0);
        for job in &self.jobs {
            subscribers.by_job.remove(&(*job, self.id));
        }
    }
}

fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

#[cfg(test)]
mod tests {
    use futures_util::FutureExt;

    use super::*;

    fn unread(subscription: &mut Subscription) -> Option<Vec<u64>> {
        Some(subscription.next().now_or_never()?.iter().map(|job| job.0).collect())
    }

    #[test]
    fn each_subscriber_hears_once_of_each_of_its_jobs_that_changed() {
        let feed = ChangeFeed::default();
        feed.publish_jobs([JobId(1)]);
        let mut first = feed.subscribe([1, 2, 3].map(JobId));
        let mut second = feed.subscribe([JobId(3)]);
        assert_eq!(unread(&mut first), None);

        feed.publish_jobs([3, 4].map(JobId));
        feed.publish_jobs([2, 3].map(JobId));
        assert_eq!([unread(&mut first), unread(&mut first)], [Some(vec![2, 3]), None]);
        drop(first);
        assert_eq!(unread(&mut second), Some(vec![3]));
        drop(second);
        assert!(lock(&feed.0).by_job.is_empty());
    }
}
