//! A store in memory, whose next commit can be made to fail.

use std::collections::{BTreeMap, HashMap};
use std::sync::{Arc, Mutex, MutexGuard};

use anyhow::{Result, ensure};
use crane_model::{
    Job, JobId, JobQuery, NodeName, NodeRecord, Payload, PayloadRef, Step, StepKey, SubmissionKey,
};
use crane_protos::Message;

use super::Bug;
use crate::core::{Effects, Packed, Snapshot};
use crate::store::{AsOf, Batch, Cursor, History, Page, Store, StoreEpoch};

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub(super) enum Fate {
    #[default]
    Written,
    Refused,
    /// As when a database's answer is lost.
    WrittenButFailed,
    KilledBefore,
    KilledAfter,
}

#[derive(Clone)]
pub(super) struct Disk(Arc<Mutex<Records>>);

#[derive(Default)]
pub(super) struct Records {
    /// Of the next commit that has something to write, which resets it.
    pub fate: Fate,
    pub runs: BTreeMap<(JobId, u32), Job>,
    pub steps: BTreeMap<StepKey, Step>,
    nodes: BTreeMap<NodeName, NodeRecord>,
    submissions: HashMap<SubmissionKey, StepKey>,
    epoch: u64,
    batch: u64,
    bug: Option<Bug>,
}

impl Disk {
    pub(super) fn new(bug: Option<Bug>) -> Self {
        Self(Arc::new(Mutex::new(Records { bug, ..Records::default() })))
    }

    pub(super) fn read(&self) -> MutexGuard<'_, Records> {
        self.0.lock().unwrap()
    }

    /// Each job's last run.
    pub(super) fn jobs(&self) -> Vec<Job> {
        let records = self.read();
        let last: BTreeMap<_, _> = records.runs.values().map(|job| (job.id, job)).collect();
        last.into_values().cloned().collect()
    }
}

/// What the format does not hold is lost.
fn reread<'a, T: Message + 'a>(records: impl Iterator<Item = &'a T>) -> Vec<T> {
    records.map(|record| T::from_bytes(&record.to_bytes()).unwrap()).collect()
}

impl Store for Disk {
    /// Each controller asks once.
    fn epoch(&self) -> StoreEpoch {
        let mut records = self.read();
        records.epoch += 1;
        StoreEpoch { identity: 1, epoch: records.epoch }
    }

    fn snapshot(&mut self) -> Result<Snapshot> {
        let records = self.read();
        Ok(Snapshot {
            last_job: records.runs.keys().last().map_or(0, |(id, _)| id.0),
            steps: reread(records.steps.values().filter(|step| step.outcome.is_none())),
            nodes: reread(records.nodes.values()),
            ..Snapshot::default()
        })
    }

    fn unfinished_jobs(&self) -> Box<dyn Iterator<Item = Result<Packed<Job>>>> {
        let jobs: Vec<Job> =
            reread(self.read().runs.values().filter(|job| job.outcome().is_none()));
        Box::new(jobs.into_iter().map(|job| Ok(job.into())))
    }

    fn last_batch(&self) -> u64 {
        self.read().batch
    }

    fn commit(&mut self, batches: &[Batch<'_>]) -> Result<()> {
        let [Batch { number, effects, submissions }] = *batches else {
            panic!("one batch at a time")
        };
        let Effects { jobs, steps, nodes, .. } = effects;
        if jobs.is_empty() && steps.is_empty() && nodes.is_empty() {
            return Ok(());
        }
        let mut records = self.read();
        let fate = std::mem::take(&mut records.fate);
        if fate == Fate::KilledBefore && records.bug == Some(Bug::DiskAnswersBeforeItWrites) {
            return Ok(());
        }
        ensure!(!matches!(fate, Fate::Refused | Fate::KilledBefore), "nothing was written");
        records.batch = number;
        records.runs.extend(jobs.iter().map(|job| ((job.id, job.restarts), Job::clone(job))));
        records.steps.extend(steps.iter().map(|step| (step.key, Step::clone(step))));
        records.nodes.extend(nodes.iter().map(|node| (node.name.clone(), node.clone())));
        if records.bug != Some(Bug::DiskForgetsSubmissionKeys) {
            records.submissions.extend(submissions.iter().map(|one| (one.key, one.step)));
        }
        ensure!(fate != Fate::WrittenButFailed, "the answer was lost");
        Ok(())
    }

    fn was_written(&mut self, batch: u64) -> Result<bool> {
        Ok(batch <= self.last_batch())
    }

    fn payload(&mut self, _: PayloadRef) -> Result<Payload> {
        Ok(Payload::default())
    }

    fn history(&self) -> Arc<dyn History> {
        Arc::new(self.clone())
    }
}

impl History for Disk {
    /// The owner asks only for last runs, by id.
    fn page(&self, query: &JobQuery, _: Option<Cursor>) -> Result<Page> {
        let is_named = |job: &Job| query.ids.iter().any(|id| [job.id, job.family()].contains(id));
        let jobs = self.jobs().into_iter().filter(is_named);
        let jobs = jobs.map(|job| (job, Vec::new(), Vec::new())).collect();
        Ok(Page { batch: self.last_batch(), jobs, next: None })
    }

    fn last_runs(&self, ids: Vec<JobId>) -> Result<AsOf<Vec<Job>>> {
        let Page { batch, jobs, .. } = self.page(&JobQuery { ids, ..JobQuery::default() }, None)?;
        Ok(AsOf { batch, value: jobs.into_iter().map(|(job, ..)| job).collect() })
    }

    fn last_run(&self, id: JobId) -> Result<AsOf<Option<Job>>> {
        Ok(AsOf {
            batch: self.last_batch(),
            value: self.jobs().into_iter().find(|job| job.id == id),
        })
    }

    fn submitted(&self, key: SubmissionKey) -> Result<AsOf<Option<StepKey>>> {
        let records = self.read();
        Ok(AsOf { batch: records.batch, value: records.submissions.get(&key).copied() })
    }
}
