//! Wakes the calls that are waiting for a job to change.

use std::collections::HashMap;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use crane_model::JobId;
use tokio::sync::watch;

#[derive(Default)]
pub(crate) struct Watchers(Mutex<HashMap<JobId, watch::Sender<()>>>);

pub(crate) struct Watch {
    watchers: Arc<Watchers>,
    job: JobId,
    changes: watch::Receiver<()>,
}

impl Watchers {
    /// Call it before reading the job, so that no change falls between the two.
    pub(crate) fn watch(self: &Arc<Self>, job: JobId) -> Watch {
        let changes = self.jobs().entry(job).or_default().subscribe();
        Watch { watchers: Arc::clone(self), job, changes }
    }

    pub(super) fn notify(&self, changed: impl Iterator<Item = JobId>) {
        let jobs = self.jobs();
        changed.filter_map(|job| jobs.get(&job)).for_each(|changes| changes.send_replace(()));
    }

    fn jobs(&self) -> MutexGuard<'_, HashMap<JobId, watch::Sender<()>>> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl Watch {
    pub(crate) async fn changed(&mut self) {
        self.changes.changed().await.ok();
    }
}

impl Drop for Watch {
    fn drop(&mut self) {
        let mut jobs = self.watchers.jobs();
        if jobs.get(&self.job).is_some_and(|changes| changes.receiver_count() == 1) {
            jobs.remove(&self.job);
        }
    }
}
