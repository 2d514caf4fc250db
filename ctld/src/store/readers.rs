//! Pools of read connections. Each kind of read has its own, so slow reads never delay quick ones.

use std::sync::Mutex;
use std::sync::atomic::{AtomicUsize, Ordering};

use anyhow::{Context, Result, anyhow};
use crane_model::api::{JobQuery, SubmissionKey};
use crane_model::job::{Job, JobId};
use crane_model::step::StepKey;
use crane_protos::Message;

use super::cursor::Cursor;
use super::history;
use super::interface::{AsOf, History, Page};
use super::sql::{Connection, Location};
use super::values::{Value, values};

/// The pools are small because a database server limits its connections.
pub(super) struct Readers {
    listings: Pool<8>,
    /// A submission with a dependency waits for one of these reads, which may cover a whole array.
    last_runs: Pool<4>,
    /// Every submission waits for one of these reads, each of a single row.
    lookups: Pool<2>,
}

impl Readers {
    pub(super) fn new(location: &Location) -> Self {
        Self {
            listings: Pool::new(location),
            last_runs: Pool::new(location),
            lookups: Pool::new(location),
        }
    }

    /// Runs a query for at most one record. One statement needs no transaction to see the record
    /// and the batch number at the same moment.
    fn look_up<T: Message>(&self, query: &str, values: Vec<Value>) -> Result<AsOf<Option<T>>> {
        let sql = format!("SELECT batch, ({query}) FROM counters");
        let mut rows = self.lookups.with(|connection| {
            connection.rows(&sql, values.clone(), |row| {
                let record = row.0[1].as_blob_or_null()?.map(T::from_bytes).transpose()?;
                Ok(AsOf { batch: row.get(0)?, value: record })
            })
        })?;
        rows.pop().context("the store's counters are missing")
    }
}

impl History for Readers {
    fn page(&self, query: &JobQuery, after: Option<Cursor>) -> Result<Page> {
        self.listings.with(|connection| {
            connection.reading(|transaction| history::page(transaction, query, after.as_ref()))
        })
    }

    fn last_runs(&self, ids: Vec<JobId>) -> Result<AsOf<Vec<Job>>> {
        self.last_runs.with(|connection| {
            connection.reading(|transaction| history::last_runs(transaction, &ids))
        })
    }

    fn last_run(&self, id: JobId) -> Result<AsOf<Option<Job>>> {
        self.look_up(
            "SELECT record FROM jobs WHERE id = ?1 ORDER BY run DESC LIMIT 1",
            values![id.0],
        )
    }

    fn submitted(&self, key: SubmissionKey) -> Result<AsOf<Option<StepKey>>> {
        self.look_up("SELECT record FROM submissions WHERE key = ?1", values![&key.0[..]])
    }
}

struct Pool<const SIZE: usize> {
    location: Location,
    /// Each connection is opened when it is first needed.
    slots: [Mutex<Option<Connection>>; SIZE],
    /// Spreads waiting threads over the slots when all are busy.
    waiters: AtomicUsize,
}

impl<const SIZE: usize> Pool<SIZE> {
    fn new(location: &Location) -> Self {
        let slots = std::array::from_fn(|_| Mutex::new(None));
        Self { location: location.clone(), slots, waiters: AtomicUsize::new(0) }
    }

    /// A read that fails on a pooled connection is tried once more on a new one, because the server
    /// may have closed the old one while it was idle.
    fn with<T>(&self, read: impl Fn(&mut Connection) -> Result<T>) -> Result<T> {
        let wait = || self.slots[self.waiters.fetch_add(1, Ordering::Relaxed) % SIZE].lock();
        let idle = self.slots.iter().find_map(|slot| slot.try_lock().ok());
        let mut slot = idle.map_or_else(wait, Ok).map_err(|error| anyhow!("{error}"))?;
        if let Some(Ok(result)) = slot.as_mut().map(&read) {
            return Ok(result);
        }
        *slot = None;
        let mut connection = self.location.connect_to_read()?;
        read(&mut connection).inspect(|_| *slot = Some(connection))
    }
}
