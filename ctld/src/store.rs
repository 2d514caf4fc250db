//! The store: what the controller keeps, in SQLite or PostgreSQL.
//!
//! [`sql`] is all that the two differ in, apart from their [`schema`]. There is one [`writer`], and
//! [`history`] is read beside it. On PostgreSQL, a [`lease`] says who that writer is.

mod checkpoints;
mod history;
pub(crate) mod lease;
mod postgres;
mod rows;
mod schema;
pub(crate) mod sql;
#[cfg(test)]
mod tests;
mod transfer;
mod writer;

use std::ffi::OsString;
use std::os::unix::ffi::OsStrExt;
use std::sync::Arc;

use anyhow::Result;
use crane_model::{
    Digest, Event, Job, JobId, JobQuery, Payload, PayloadRef, Step, StepKey, SubmissionKey,
};
use sha2::{Digest as _, Sha256};

pub(crate) use self::transfer::check_not_moved;
pub use self::transfer::{back_up, create, import};
pub(crate) use self::writer::Writer;
use crate::core::{Effects, Packed, Snapshot};

pub(crate) trait Store: Send {
    fn tenure(&self) -> Tenure;
    fn snapshot(&mut self) -> Result<Snapshot>;
    fn unfinished_jobs(&self) -> Box<dyn Iterator<Item = Result<Packed<Job>>>>;
    /// All or nothing, and on disk when it returns.
    fn commit(&mut self, effects: &Effects, submissions: &[Submission]) -> Result<()>;
    /// What an earlier request with this key made or changed.
    fn submitted(&mut self, key: SubmissionKey) -> Result<Option<StepKey>>;
    fn payload(&mut self, payload: PayloadRef) -> Result<Payload>;
    fn history(&self) -> Arc<dyn History>;
}

/// Reads committed jobs, from any thread that may block, without holding up the writer.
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

/// A job's id and run.
pub(crate) type Bookmark = (JobId, u32);

pub(crate) struct Page {
    /// It may be empty although more follow.
    pub jobs: Vec<(Job, Vec<Step>, Vec<Event>)>,
    pub next: Option<Bookmark>,
}

#[derive(Clone, Copy, Debug)]
pub(crate) struct Tenure {
    /// Random, and fixed for the life of the store. A backup has none until it is used.
    pub identity: u64,
    pub epoch: u64,
}

#[derive(Debug, thiserror::Error)]
#[error("another controller has taken over the store")]
struct Fenced;

/// Whether the store is another's or out of reach, so that a commit may or may not have been made.
/// Any other failure has changed nothing.
pub(crate) fn is_cut_off(error: &anyhow::Error) -> bool {
    error.is::<Fenced>() || error.downcast_ref().is_some_and(postgres::is_passing)
}

/// A request that was granted, and must not be granted again.
pub(crate) struct Submission {
    pub key: SubmissionKey,
    pub step: StepKey,
    /// What the core does not hold of a new job or step.
    pub payload: Option<Digested>,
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
