//! Moves SQLite's log into its file on a thread of its own, where no commit waits for it.

use std::sync::mpsc::{SyncSender, sync_channel};
use std::time::Duration;

use anyhow::Result;

use super::sql::{Connection, Location};

/// The log starts again only when all of it has been moved, which under steady load only the writer
/// can bring about. It does so at this many pages, and finds little left to move.
const WRITER: &str = "PRAGMA wal_autocheckpoint = 8000; PRAGMA cache_size = -65536";
/// A page that several commits change in this time is moved once.
const PAUSE: Duration = Duration::from_millis(100);

pub(super) struct Checkpoints(SyncSender<()>);

impl Checkpoints {
    pub(super) fn start(writer: &mut Connection, location: &Location) -> Result<Self> {
        writer.script(WRITER)?;
        let (mut connection, (wake, commits)) = (location.connect()?, sync_channel(1));
        std::thread::Builder::new().name("checkpoints".to_owned()).spawn(move || {
            for () in commits {
                std::thread::sleep(PAUSE);
                // What fails stays in the log.
                connection.script("PRAGMA wal_checkpoint(PASSIVE)").ok();
            }
        })?;
        Ok(Self(wake))
    }

    pub(super) fn after_commit(&self) {
        self.0.try_send(()).ok();
    }
}
