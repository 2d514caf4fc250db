//! Counts the unfinished jobs as their records change, so that a scrape looks at none of them.

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;

use crane_model::api::PartitionReport;
use crane_model::job::{Job, JobId, JobState};
use prometheus_client::registry::Registry;

use super::gauges::Gauges;

/// A partition's name, and a state.
type Labels = (String, JobState);

#[derive(Default)]
pub(super) struct JobCounts {
    /// The labels under which each record was last counted, and the number of jobs that it stood for.
    records: HashMap<JobId, (Labels, u32)>,
    totals: BTreeMap<Labels, i64>,
}

impl JobCounts {
    /// If a job was requeued, its ended run must come before its new one.
    pub(super) fn update(&mut self, changed: impl Iterator<Item = Arc<Job>>) {
        for job in changed {
            if let Some((labels, count)) = self.records.remove(&job.id) {
                *self.totals.entry(labels).or_default() -= i64::from(count);
            }
            if job.state().is_final() {
                continue;
            }
            // A job that is pending in several partitions counts only in the first, so that sums are right.
            let partition = job.partition().split(',').next().unwrap_or_default();
            let labels = (partition.to_owned(), job.state());
            *self.totals.entry(labels.clone()).or_default() += i64::from(job.count());
            self.records.insert(job.id, (labels, job.count()));
        }
    }

    pub(super) fn register(&self, registry: &mut Registry, partitions: &[PartitionReport]) {
        let jobs = Gauges::default();
        let set = |partition: &str, state: &JobState, count| {
            let labels = [("partition", partition.into()), ("state", state.name().to_lowercase())];
            jobs.get_or_create(&labels).set(count);
        };
        // A Prometheus query does not treat a missing series as zero, so zeros are listed too.
        for state in JobState::ALL.iter().filter(|state| !state.is_final()) {
            partitions.iter().for_each(|partition| set(&partition.name, state, 0));
        }
        for ((partition, state), count) in self.totals.iter().filter(|(_, count)| **count > 0) {
            set(partition, state, *count);
        }
        registry.register("jobs", "Unfinished jobs, with each task of an array as one", jobs);
    }
}
