//! The one connection that changes the store, for as long as its epoch is the newest.

use std::ffi::OsString;
use std::os::unix::ffi::OsStringExt;
use std::sync::Arc;

use anyhow::{Context, Result, ensure};
use crane_model::{Digest, Payload, PayloadRef, StepKey, SubmissionKey};

use super::history::Readers;
use super::sql::{Connection, Location, values};
use super::{Fenced, History, Store, Submission, Tenure, lease, rows, schema};
use crate::cluster::{Effects, Snapshot};

pub(crate) struct Writer {
    connection: Connection,
    tenure: Tenure,
    readers: Arc<Readers>,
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
        Ok(Self { connection, tenure, readers })
    }

    fn contents(&mut self, digest: Digest) -> Result<OsString> {
        let sql = "SELECT contents FROM payloads WHERE digest = ?1";
        let contents = self.connection.first(sql, values![&digest.0[..]])?;
        contents.map(OsString::from_vec).context("a job's script or environment is missing")
    }
}

impl Store for Writer {
    fn tenure(&self) -> Tenure {
        self.tenure
    }

    fn snapshot(&mut self) -> Result<Snapshot> {
        rows::snapshot(&mut self.connection)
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
        })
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
