//! The files that a launch writes or finds in the step's spool directory before any task runs.

use std::ffi::OsString;
use std::fs::File;
use std::io::{self, BufRead, BufReader, Write};
use std::os::unix::ffi::{OsStrExt, OsStringExt};
use std::os::unix::fs::fchown;

use anyhow::Context;
use crane_process::{Process, create_new_file, open_regular_file, read_regular_file};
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
    if context.step.shared_script.is_none() {
        return file.write_all(context.step.payload.script.as_bytes());
    }
    io::copy(&mut open_regular_file(&context.dir.shared_script())?, &mut file).map(drop)
}

/// Without its line end. Call it in the task's own process, since the user may be blocking the file.
pub(super) fn first_line_of_script(context: &StepContext) -> io::Result<Vec<u8>> {
    let script: Box<dyn BufRead> = match context.step.shared_script {
        Some(_) => Box::new(BufReader::new(File::open(context.dir.script())?)),
        None => Box::new(context.step.payload.script.as_bytes()),
    };
    script.split(b'\n').next().unwrap_or(Ok(Vec::new()))
}

/// Completes the launch with an environment that was too large to travel in it.
pub(super) fn read_environment(context: &mut StepContext) -> io::Result<()> {
    if context.step.shared_environment.is_some() {
        let environment = read_regular_file(&context.dir.environment())?;
        context.step.payload.environment = OsString::from_vec(environment);
    }
    Ok(())
}
