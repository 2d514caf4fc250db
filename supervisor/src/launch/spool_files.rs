//! The files that a launch writes in the step's spool directory before any task runs.

use std::fs::File;
use std::io::{self, Write};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::fchown;

use anyhow::Context;
use crane_process::{Process, create_new_file};
use nix::unistd::Pid;

use crate::context::StepContext;

pub(super) const CANNOT_WRITE: &str = "cannot write to the spool";

/// Lists the supervisor and then its tasks, so that craned can kill them if the supervisor dies.
pub(super) struct ProcessList(File);

impl ProcessList {
    pub(super) fn create(context: &StepContext) -> anyhow::Result<Self> {
        let mut list = Self(create_new_file(&context.dir.tasks(), 0o644).context(CANNOT_WRITE)?);
        list.add(Pid::this())?;
        Ok(list)
    }

    pub(super) fn add(&mut self, pid: Pid) -> anyhow::Result<Process> {
        let process = Process::find(pid).context("cannot read /proc")?;
        self.0.write_all(format!("{process}\n").as_bytes()).context(CANNOT_WRITE)?;
        Ok(process)
    }
}

pub(super) fn write_script(context: &StepContext) -> io::Result<()> {
    let mut file = create_new_file(&context.dir.script(), 0o500)?;
    fchown(&file, Some(context.step.user.uid), None)?;
    file.write_all(context.step.payload.script.as_bytes())
}
