//! Notes for the trace each time that the reason for a job's wait changes.

use std::collections::BTreeSet;

use crane_model::{JobId, JobState, TraceKind};
use jiff::Timestamp;

use super::Cluster;

impl Cluster {
    /// Looks only at `jobs`, which are those that something has happened to and those that a pass
    /// has an opinion on, or had. The rest of the queue keeps its last reason.
    pub(super) fn note_waits(&mut self, mut jobs: BTreeSet<JobId>, now: Timestamp) {
        jobs.retain(|id| {
            self.jobs.get(id).is_some_and(|live| live.job.state() == JobState::Pending)
        });
        if jobs.is_empty() || !self.keeps_traces() {
            return;
        }
        let (outlook, is_first_batch) =
            (self.outlook(false, now), self.settled_at == self.restored_at);
        for id in jobs {
            let Some(live) = self.jobs.get_mut(&id) else { continue };
            let obstacle = outlook.obstacle(&live.job);
            // An earlier controller noted why its jobs wait.
            let is_known = is_first_batch && live.job.submitted_at < self.restored_at;
            if live.waits_for.replace(obstacle) != Some(obstacle) && !is_known {
                self.journal.trace(&live.job, now, TraceKind::Waiting { obstacle });
            }
        }
    }
}
