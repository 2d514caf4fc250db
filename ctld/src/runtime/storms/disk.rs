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
use crate::store::{Bookmark, History, Page, Store, Submission, Tenure};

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
    fn tenure(&self) -> Tenure {
        let mut records = self.read();
        records.epoch += 1;
        Tenure { identity: 1, epoch: records.epoch }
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

    fn commit(&mut self, effects: &Effects, submissions: &[Submission]) -> Result<()> {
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
        records.runs.extend(jobs.iter().map(|job| ((job.id, job.restarts), Job::clone(job))));
        records.steps.extend(steps.iter().map(|step| (step.key, Step::clone(step))));
        records.nodes.extend(nodes.iter().map(|node| (node.name.clone(), node.clone())));
        if records.bug != Some(Bug::DiskForgetsSubmissionKeys) {
            records.submissions.extend(submissions.iter().map(|one| (one.key, one.step)));
        }
        ensure!(fate != Fate::WrittenButFailed, "the answer was lost");
        Ok(())
    }

    fn submitted(&mut self, key: SubmissionKey) -> Result<Option<StepKey>> {
        Ok(self.read().submissions.get(&key).copied())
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
    fn page(&self, query: &JobQuery, _: Option<Bookmark>) -> Result<Page> {
        let is_named = |job: &Job| query.ids.iter().any(|id| [job.id, job.family()].contains(id));
        let jobs = self.jobs().into_iter().filter(is_named);
        Ok(Page { jobs: jobs.map(|job| (job, Vec::new(), Vec::new())).collect(), next: None })
    }
}
