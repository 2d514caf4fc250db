//! The files that a launch writes in the step's spool directory before any task runs.

use std::fs::File;
use std::io::{self, Write};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::{OpenOptionsExt, fchown};

use anyhow::Context;
use crane_process::Process;
use nix::unistd::Pid;

use crate::context::StepContext;

pub(super) const CANNOT_WRITE: &str = "cannot write to the spool";

/// Lists the supervisor and then its tasks, so that craned can kill them if the supervisor dies.
pub(super) struct ProcessList(File);

impl ProcessList {
    pub(super) fn create(context: &StepContext) -> anyhow::Result<Self> {
        let mut list = Self(File::create(context.dir.tasks()).context(CANNOT_WRITE)?);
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
    let path = context.dir.script();
    let mut file = File::options().write(true).create_new(true).mode(0o500).open(path)?;
    fchown(&file, Some(context.step.user.uid), None)?;
    file.write_all(context.step.payload.script.as_bytes())
}
