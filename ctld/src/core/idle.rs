//! Notices when nodes that a waiting job has reserved sit idle while other jobs could use them.

use std::collections::BTreeSet;

use crane_model::{HostList, JobId, LocalTime};
use jiff::Timestamp;

use super::fit::{Fit, Layout};
use super::nodes::{NodeId, Nodes};
use super::plan::{Plan, nobody};

/// The most waiting jobs that one warning names.
const MOST_NAMED: usize = 8;

/// One job's reserved nodes that are running nothing.
pub(super) struct IdleNodes {
    idle: BTreeSet<NodeId>,
    /// Those of them that a waiting job would use, and those jobs.
    wanted: BTreeSet<NodeId>,
    kept_out: BTreeSet<JobId>,
}

impl IdleNodes {
    pub(super) fn among(reserved: &Layout, nodes: &Nodes) -> Self {
        let idle =
            reserved.iter().map(|(id, _)| *id).filter(|id| nodes[*id].pool.tenants.is_empty());
        Self { idle: idle.collect(), wanted: BTreeSet::new(), kept_out: BTreeSet::new() }
    }

    /// Takes note of a blocked job, if it could start on these nodes but for the reservation.
    pub(super) fn consider(&mut self, job: JobId, fit: &Fit<'_>, now: Timestamp) {
        if self.idle.is_empty() || self.kept_out.len() >= MOST_NAMED {
            return;
        }
        let (unpromised, window, open) = (Plan::new(now), fit.window(now), &fit.partition.open);
        let idle_first = self.idle.intersection(open).chain(open.difference(&self.idle));
        let layout =
            fit.place(idle_first.copied(), |id| unpromised.available(fit, id, window, &nobody));
        for (id, _) in layout.into_iter().flatten().filter(|(id, _)| self.idle.contains(id)) {
            self.wanted.insert(id);
            self.kept_out.insert(job);
        }
    }

    /// The line for the log, if any job was kept out.
    pub(super) fn warning(&self, head: JobId, start: Timestamp, nodes: &Nodes) -> Option<String> {
        self.kept_out.first()?;
        let idle: HostList = self.wanted.iter().map(|id| nodes[*id].name.clone()).collect();
        let waiting: Vec<String> = self.kept_out.iter().map(|job| format!("job {job}")).collect();
        let start = if start < Timestamp::MAX {
            format!("planned for {}", LocalTime(start))
        } else {
            "unknown, because a job in its way has no time limit".to_owned()
        };
        Some(format!(
            "{idle} idle: reserved for job {head}, whose start is {start}; waiting for it: {}",
            waiting.join(", ")
        ))
    }
}
