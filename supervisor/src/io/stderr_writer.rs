//! Appends notices to a batch job's error file, in order and as the job's user.
//!
//! A short-lived child does the writing, since the file may be on a server that has hung.

use std::fs::File;
use std::io::Write;
use std::os::unix::fs::OpenOptionsExt;
use std::path::PathBuf;

use nix::libc;
use nix::unistd::{Pid, alarm};

use crate::launch::spawn::{Account, fork_as};

/// After this long, the child's own alarm kills it.
const PATIENCE_SECONDS: u32 = 10;

pub(crate) struct Scribe {
    path: PathBuf,
    unwritten: String,
    writer: Option<Pid>,
}

impl Scribe {
    pub(crate) fn new(path: PathBuf) -> Self {
        Self { path, unwritten: String::new(), writer: None }
    }

    pub(crate) fn add(&mut self, line: &str) {
        self.unwritten += &format!("csupervisor: {line}\n");
    }

    /// Starts a writer if there is work and the last one is done.
    pub(crate) fn write(&mut self, account: &Account) {
        if self.writer.is_some() || self.unwritten.is_empty() {
            return;
        }
        let text = std::mem::take(&mut self.unwritten);
        let writer = fork_as(account, |ready| {
            alarm::set(PATIENCE_SECONDS);
            // It makes no folder: that could be the missing working directory that it is reporting.
            let mut options = File::options();
            options.append(true).create(true).custom_flags(libc::O_NONBLOCK);
            let file = ready.and_then(|()| options.open(&self.path));
            file.and_then(|mut file| file.write_all(text.as_bytes())).is_err().into()
        });
        self.writer = writer.ok();
    }

    /// The one child of the supervisor that is no part of the step.
    pub(crate) fn writer(&self) -> Option<Pid> {
        self.writer
    }

    pub(crate) fn reaped(&mut self, pid: Pid) {
        self.writer.take_if(|writer| *writer == pid);
    }
}
