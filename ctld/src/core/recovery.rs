//! Goes on without the records that the store could not read when the controller started.

use std::sync::Arc;

use crane_model::job::{EventKind, Job};
use jiff::Timestamp;

use super::effects::PendingEffects;
use super::jobs::{ActiveJob, JobTable, StoredJob, dependencies};

/// Without its primary step a running job would never end, and its node would be told to kill it.
/// Call this once the stored steps have been loaded.
pub(super) fn rebuild_primary_steps(jobs: &mut JobTable, effects: &mut PendingEffects) {
    for step in Vec::from_iter(jobs.running().filter_map(ActiveJob::lost_primary_step)) {
        effects.warn(format!("rebuilt the lost record of step {} from its job's", step.key));
        jobs.load_step(step);
    }
}

/// Stand-ins for the unfinished jobs whose records are damaged. They never enter the job table.
#[derive(Default)]
pub(super) struct LostJobs(Vec<Arc<Job>>);

impl LostJobs {
    /// Keeps the job if it is a stand-in, and says whether it was.
    pub(super) fn take_up(&mut self, stored: &StoredJob) -> bool {
        let is_stand_in = stored.job().outcome().is_some();
        self.0.extend(is_stand_in.then(|| Arc::new(stored.job().clone())));
        is_stand_in
    }

    /// Stores each job's failure in the same batch as what that does to its dependents. A node that
    /// still has one of its steps is told to end it, like any step that the controller does not know.
    pub(super) fn end(&self, jobs: &mut JobTable, effects: &mut PendingEffects, now: Timestamp) {
        for job in &self.0 {
            effects.event(job, now, EventKind::Ended { state: job.state() });
            effects.run_ended(job.clone());
            dependencies::job_ended(jobs, job, now);
        }
    }
}
