//! Checkpoints SQLite's write-ahead log (WAL) on a separate thread, so that commits do not wait.

use std::sync::mpsc::{SyncSender, sync_channel};
use std::time::Duration;

use anyhow::Result;

use super::sql::{Connection, Location};

/// The WAL restarts only after a complete checkpoint, and under steady load only the writer can
/// complete one. The writer does so at this many pages, when little is left to copy.
const WRITER_SETTINGS: &str = "PRAGMA wal_autocheckpoint = 8000; PRAGMA cache_size = -65536";
/// A page that several commits change within this time is copied only once.
const DELAY: Duration = Duration::from_millis(250);

pub(super) struct Checkpoints(SyncSender<()>);

impl Checkpoints {
    pub(super) fn start(writer: &mut Connection, location: &Location) -> Result<Self> {
        writer.script(WRITER_SETTINGS)?;
        let (mut connection, (wake, commits)) = (location.connect()?, sync_channel(1));
        std::thread::Builder::new().name("checkpoints".to_owned()).spawn(move || {
            for () in commits {
                std::thread::sleep(DELAY);
                // After a failure the pages stay in the WAL for the next checkpoint.
                connection.script("PRAGMA wal_checkpoint(PASSIVE)").ok();
            }
        })?;
        Ok(Self(wake))
    }

    pub(super) fn after_commit(&self) {
        self.0.try_send(()).ok();
    }
}
