//! Reads crun's standard input, no faster than the tasks take it.

use std::fs::File;
use std::io::{self, Read};
use std::path::Path;

use anyhow::Context;
use crane_model::{Files, Printable};
use nix::sys::signal::{SigSet, Signal};
use tokio::sync::mpsc::{Receiver, channel};

pub(super) struct Input(Box<dyn Read + Send>);

impl Input {
    pub(super) fn open(files: &Files, work_dir: &Path) -> anyhow::Result<Self> {
        let Some(name) = &files.input else { return Ok(Self(Box::new(io::stdin()))) };
        let file = File::open(work_dir.join(name))
            .with_context(|| format!("cannot read {}", Printable(name)))?;
        Ok(Self(Box::new(file)))
    }

    /// Starts reading. The last chunk is empty.
    pub(super) fn chunks(mut self) -> Receiver<Vec<u8>> {
        let (sender, chunks) = channel(1);
        std::thread::spawn(move || {
            // In the background, reading the terminal then fails instead of stopping crun.
            SigSet::from(Signal::SIGTTIN).thread_block().ok();
            let mut buffer = vec![0; 32 << 10];
            loop {
                let length = match self.0.read(&mut buffer) {
                    Err(error) if error.kind() == io::ErrorKind::Interrupted => continue,
                    result => result.unwrap_or(0),
                };
                if sender.blocking_send(buffer[..length].to_vec()).is_err() || length == 0 {
                    return;
                }
            }
        });
        chunks
    }
}
