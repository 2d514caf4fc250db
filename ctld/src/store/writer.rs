//! The one connection that changes the store, for as long as its epoch is the newest.

use std::collections::HashMap;
use std::ffi::OsString;
use std::os::unix::ffi::OsStringExt;
use std::sync::Arc;

use anyhow::{Context, Result, ensure};
use crane_model::{Digest, Job, Payload, PayloadRef, StepKey, SubmissionKey};

use super::checkpoints::Checkpoints;
use super::history::Readers;
use super::sql::{Connection, Location, values};
use super::{Fenced, History, Store, Submission, Tenure, lease, rows, schema};
use crate::core::{Effects, Packed, Snapshot};

/// How many bytes of scripts and environments are kept at hand for launches.
const AT_HAND: usize = 16 << 20;

pub(crate) struct Writer {
    connection: Connection,
    tenure: Tenure,
    readers: Arc<Readers>,
    /// For SQLite.
    checkpoints: Option<Checkpoints>,
    /// With their total size.
    at_hand: (HashMap<[u8; 32], OsString>, usize),
}

impl Writer {
    /// Becomes the store's writer, under a new epoch. `None` while another holds the lease.
    pub(crate) fn take_over(location: &Location) -> Result<Option<Self>> {
        let mut connection = schema::open(location)?;
        let tenure = lease::claim(&mut connection)?;
        tenure.map(|tenure| Self::new(connection, location, tenure)).transpose()
    }

    pub(super) fn new(
        mut connection: Connection,
        location: &Location,
        tenure: Tenure,
    ) -> Result<Self> {
        schema::migrate(&mut connection)?;
        let readers = Arc::new(Readers::new(location.clone()));
        let is_file = matches!(location, Location::File(_));
        let checkpoints =
            is_file.then(|| Checkpoints::start(&mut connection, location)).transpose()?;
        Ok(Self { connection, tenure, readers, checkpoints, at_hand: Default::default() })
    }

    fn contents(&mut self, digest: Digest) -> Result<OsString> {
        let (at_hand, size) = &mut self.at_hand;
        if let Some(contents) = at_hand.get(&digest.0) {
            return Ok(contents.clone());
        }
        let sql = "SELECT contents FROM payloads WHERE digest = ?1";
        let contents = self.connection.first(sql, values![&digest.0[..]])?;
        let contents =
            contents.map(OsString::from_vec).context("a job's script or environment is missing")?;
        if *size > AT_HAND {
            (*at_hand, *size) = Default::default();
        }
        *size += size_of::<(Digest, OsString)>() + contents.len();
        Ok(at_hand.entry(digest.0).or_insert(contents).clone())
    }
}

impl Store for Writer {
    fn tenure(&self) -> Tenure {
        self.tenure
    }

    fn snapshot(&mut self) -> Result<Snapshot> {
        rows::snapshot(&mut self.connection)
    }

    fn unfinished_jobs(&self) -> Box<dyn Iterator<Item = Result<Packed<Job>>>> {
        Box::new(rows::unfinished_jobs(self.readers.location.clone()))
    }

    fn commit(&mut self, effects: &Effects, submissions: &[Submission]) -> Result<()> {
        let mut writes = rows::writes(effects, submissions, &self.connection).peekable();
        if writes.peek().is_none() {
            return Ok(());
        }
        // The lock keeps the epoch as it is until the transaction ends, and lets renewals pass.
        let fence = self.connection.pick(
            "SELECT epoch FROM cluster WHERE epoch = ?1",
            "SELECT epoch FROM cluster WHERE epoch = ?1 FOR KEY SHARE",
        );
        let epoch = self.tenure.epoch;
        self.connection.writing(|connection| {
            ensure!(connection.first::<u64>(fence, values![epoch])?.is_some(), Fenced);
            connection.execute_all(writes)
        })?;
        self.checkpoints.iter().for_each(Checkpoints::after_commit);
        Ok(())
    }

    fn submitted(&mut self, key: SubmissionKey) -> Result<Option<StepKey>> {
        let sql = "SELECT record FROM submissions WHERE key = ?1";
        Ok(self.connection.records(sql, values![&key.0[..]])?.pop())
    }

    fn payload(&mut self, payload: PayloadRef) -> Result<Payload> {
        Ok(Payload {
            script: self.contents(payload.script)?,
            environment: self.contents(payload.environment)?,
        })
    }

    fn history(&self) -> Arc<dyn History> {
        self.readers.clone()
    }
}
