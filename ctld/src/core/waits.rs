//! Notes for the trace each time that the reason for a job's wait changes.

use std::collections::BTreeSet;

use crane_model::{JobId, TraceKind};
use jiff::Timestamp;

use super::{Cluster, QueueSnapshot};

impl Cluster {
    /// Looks only at `jobs`, which are those that something has happened to and those that a pass
    /// has an opinion on, or had. The rest of the queue keeps its last reason.
    pub(super) fn note_waits(&mut self, jobs: &BTreeSet<JobId>, now: Timestamp) {
        if !jobs.is_empty() && self.keeps_traces() {
            let outlook = self.queue_snapshot(false, now);
            jobs.iter().for_each(|id| self.note_wait(*id, &outlook, now));
        }
    }

    pub(super) fn note_wait(&mut self, id: JobId, outlook: &QueueSnapshot, now: Timestamp) {
        let is_traced = self.keeps_traces();
        let Some(live) = self.jobs.get_mut(&id).filter(|live| is_traced && !live.is_running())
        else {
            return;
        };
        let obstacle = outlook.obstacle(&live.job);
        // An earlier controller noted why its jobs wait.
        let is_known =
            self.settled_at == self.restored_at && live.job.submitted_at < self.restored_at;
        if live.waits_for.replace(obstacle) != Some(obstacle) && !is_known {
            self.journal.trace(&live.job, now, TraceKind::Waiting { obstacle });
        }
    }
}
