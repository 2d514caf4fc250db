//! What the controller needs of a database. Any with transactions and ordered keys can meet it.

mod schema;
mod sqlite;

use std::ffi::OsString;
use std::os::unix::ffi::OsStrExt;
use std::sync::Arc;

use anyhow::Result;
use crane_model::{
    Digest, Event, Job, JobId, JobQuery, Payload, PayloadRef, Step, StepKey, SubmissionKey,
};
use sha2::{Digest as _, Sha256};

pub(crate) use self::sqlite::Sqlite;
use crate::cluster::{Effects, Snapshot};

pub(crate) trait Store: Send {
    /// Makes this controller the store's writer, under a new epoch.
    fn take_over(&mut self) -> Result<Tenure>;
    fn snapshot(&mut self) -> Result<Snapshot>;
    /// All or nothing, and on disk when it returns.
    fn commit(&mut self, effects: &Effects, submissions: &[Submission]) -> Result<()>;
    /// What an earlier submission with this key made.
    fn submitted(&mut self, key: SubmissionKey) -> Result<Option<StepKey>>;
    fn payload(&mut self, payload: PayloadRef) -> Result<Payload>;
    fn history(&self) -> Arc<dyn History>;
}

/// Reads committed jobs, from any thread, without holding up the writer.
pub(crate) trait History: Send + Sync {
    fn page(&self, query: &JobQuery, after: Option<Bookmark>) -> Result<Page>;

    /// The last run of each of these jobs, and of each task of those that are arrays.
    fn last_runs(&self, ids: Vec<JobId>) -> Result<Vec<Job>> {
        let query = JobQuery { ids, history: true, ..JobQuery::default() };
        let (mut jobs, mut after) = (Vec::new(), (!query.ids.is_empty()).then_some(None));
        while let Some(bookmark) = after {
            let page = self.page(&query, bookmark)?;
            jobs.extend(page.jobs.into_iter().map(|(job, ..)| job));
            after = page.next.map(Some);
        }
        Ok(jobs)
    }
}

#[derive(Clone, Copy, Debug)]
pub(crate) struct Tenure {
    /// Random, and fixed for the life of the store.
    pub identity: u64,
    pub epoch: u64,
}

/// A job's id and run.
pub(crate) type Bookmark = (JobId, u32);

pub(crate) struct Page {
    /// It may be empty although more follow.
    pub jobs: Vec<(Job, Vec<Step>, Vec<Event>)>,
    pub next: Option<Bookmark>,
}

/// An accepted submission, with what the core does not hold of it.
pub(crate) struct Submission {
    pub key: SubmissionKey,
    pub step: StepKey,
    pub payload: Digested,
}

pub(crate) struct Digested {
    pub digests: PayloadRef,
    pub payload: Payload,
}

impl Digested {
    pub(crate) fn new(payload: Payload) -> Self {
        let digest = |bytes: &OsString| Digest(Sha256::digest(bytes.as_bytes()).into());
        Self {
            digests: PayloadRef {
                script: digest(&payload.script),
                environment: digest(&payload.environment),
            },
            payload,
        }
    }
}
