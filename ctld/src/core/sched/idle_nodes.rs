//! Notices when nodes that are set aside for a top job stand idle while other jobs could use them.

use std::collections::BTreeSet;

use crane_model::job::JobId;
use crane_model::text::LocalTime;
use jiff::Timestamp;

use super::backfill::{BackfillPlan, Search};
use super::select::Layout;
use crate::core::nodes::{NodeId, NodeTable};

/// The most waiting jobs that one warning names.
const MAX_NAMED_JOBS: usize = 8;

pub(super) struct IdleNodes {
    /// The top job's nodes that are running nothing.
    idle: BTreeSet<NodeId>,
    /// Those of them that the jobs in `kept_out` would use.
    wanted: BTreeSet<NodeId>,
    kept_out: BTreeSet<JobId>,
}

impl IdleNodes {
    pub(super) fn among(layout: &Layout, nodes: &NodeTable) -> Self {
        let idle =
            layout.iter().map(|(id, _)| *id).filter(|id| nodes.pool(*id).jobs().count() == 0);
        Self { idle: idle.collect(), wanted: BTreeSet::new(), kept_out: BTreeSet::new() }
    }

    /// Notes a blocked job, if it could start on the idle nodes were they not set aside.
    pub(super) fn consider(&mut self, job: JobId, search: Search<'_>, now: Timestamp) {
        if self.idle.is_empty() || self.kept_out.len() >= MAX_NAMED_JOBS {
            return;
        }
        let free = search.pools.nodes.with_free_cpus(search.request.partition.id);
        let idle_first = self.idle.intersection(free).chain(free.difference(&self.idle)).copied();
        let layout = BackfillPlan::new(now).place(search, idle_first, search.request.period(now));
        for (id, _) in layout.into_iter().flatten().filter(|(id, _)| self.idle.contains(id)) {
            self.wanted.insert(id);
            self.kept_out.insert(job);
        }
    }

    /// The line for the log, if any job was kept out.
    pub(super) fn warning(
        &self,
        top: JobId,
        start: Timestamp,
        nodes: &NodeTable,
    ) -> Option<String> {
        self.kept_out.first()?;
        let idle = nodes.catalog().names(self.wanted.iter().copied());
        let waiting: Vec<String> = self.kept_out.iter().map(|job| format!("job {job}")).collect();
        let start = if start < Timestamp::MAX {
            format!("planned for {}", LocalTime(start))
        } else {
            "unknown, because a job in its way has no time limit".to_owned()
        };
        Some(format!(
            "{idle} idle: reserved for job {top}, whose start is {start}; waiting for it: {}",
            waiting.join(", ")
        ))
    }
}
