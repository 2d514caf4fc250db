//! Loads the live state: everything that a starting controller holds in memory.

use std::sync::mpsc::sync_channel;

use anyhow::{Context, Result};

use super::rows::read_usage;
use super::sql::{Connection, Location};
use super::values::{Row, values};
use crate::core::{Snapshot, StoredJob};

/// How many job records the reading thread hands over at a time.
const CHUNK_SIZE: usize = 128;

/// The one row of the `counters` table.
pub(super) struct Counters {
    /// The number of the last batch written.
    pub batch: u64,
    /// The highest job id ever assigned.
    pub last_job: u64,
}

pub(super) fn counters(connection: &mut Connection) -> Result<Counters> {
    let read = |row: Row<'_>| Ok(Counters { batch: row.get(0)?, last_job: row.get(1)? });
    let mut rows = connection.rows("SELECT batch, last_job FROM counters", values![], read)?;
    rows.pop().context("the store's counters are missing")
}

pub(super) fn snapshot(connection: &mut Connection) -> Result<Snapshot> {
    let steps = "SELECT steps.record FROM jobs CROSS JOIN steps \
                 WHERE job = id AND steps.run = jobs.run AND ended_at IS NULL AND finished = 0";
    Ok(Snapshot {
        last_job: counters(connection)?.last_job,
        steps: connection.records(steps, values![])?,
        usage: connection.rows("SELECT * FROM usage", values![], read_usage)?,
        reservations: connection.records("SELECT record FROM reservations", values![])?,
        hosts: connection.records("SELECT record FROM members", values![])?,
        join_tokens: connection.records("SELECT record FROM invitations", values![])?,
        nodes: connection.records("SELECT record FROM nodes", values![])?,
    })
}

/// Another thread reads the rows while the caller decodes them. Decoding on that thread too is
/// slower, because the two threads then contend for the allocator.
pub(super) fn unfinished_jobs(location: Location) -> impl Iterator<Item = Result<StoredJob>> {
    let (sender, chunks) = sync_channel(4);
    std::thread::spawn(move || {
        let mut chunk = Vec::new();
        let take = |row: Row<'_>| {
            chunk.push(Ok(row.0[0].as_blob()?.into()));
            if chunk.len() == CHUNK_SIZE {
                sender.send(std::mem::take(&mut chunk)).ok().context("the caller has stopped")?;
            }
            Ok(())
        };
        let sql = "SELECT record FROM jobs WHERE ended_at IS NULL";
        let read =
            location.connect_to_read().and_then(|mut store| store.each(sql, values![], take));
        chunk.extend(read.err().map(Err));
        sender.send(chunk).ok();
    });
    chunks.into_iter().flatten().map(|record| Ok(StoredJob::decode(record?)?))
}
