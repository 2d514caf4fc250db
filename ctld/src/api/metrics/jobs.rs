//! Counts the unfinished jobs as their records change, so that a scrape looks at none of them.

use std::borrow::Cow;
use std::collections::{BTreeMap, HashMap};

use crane_model::api::PartitionReport;
use crane_model::job::{Job, JobId, JobState};
use prometheus_client::registry::Registry;

use super::Gauges;

/// A partition's name, and a state.
type Class = (String, JobState);

#[derive(Default)]
pub(super) struct JobCounts {
    /// Where each record was last counted, and as how many jobs.
    records: HashMap<JobId, (Class, u32)>,
    totals: BTreeMap<Class, i64>,
}

impl JobCounts {
    /// A job's ended run comes before the one that follows it.
    pub(super) fn update<'a>(&mut self, changed: impl Iterator<Item = Cow<'a, Job>>) {
        for job in changed {
            if let Some((class, count)) = self.records.remove(&job.id) {
                *self.totals.entry(class).or_default() -= i64::from(count);
            }
            if job.state().is_final() {
                continue;
            }
            // One that waits in several partitions counts in the first, so that sums are right.
            let partition = job.partition().split(',').next().unwrap_or_default();
            let class = (partition.to_owned(), job.state());
            *self.totals.entry(class.clone()).or_default() += i64::from(job.count());
            self.records.insert(job.id, (class, job.count()));
        }
    }

    pub(super) fn register(&self, registry: &mut Registry, partitions: &[PartitionReport]) {
        let jobs = Gauges::default();
        let set = |partition: &str, state: &JobState, count| {
            let labels = [("partition", partition.into()), ("state", state.name().to_lowercase())];
            jobs.get_or_create(&labels).set(count);
        };
        // To a query, a series that is missing is not zero.
        for state in JobState::ALL.iter().filter(|state| !state.is_final()) {
            partitions.iter().for_each(|partition| set(&partition.name, state, 0));
        }
        for ((partition, state), count) in self.totals.iter().filter(|(_, count)| **count > 0) {
            set(partition, state, *count);
        }
        registry.register("jobs", "Unfinished jobs, with each task of an array as one", jobs);
    }
}
