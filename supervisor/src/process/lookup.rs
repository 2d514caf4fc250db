//! Asks a name service a question in a child process, so that the supervisor never waits for the answer.
//!
//! Most launches need none, since each task looks its own user up.

use std::io::{self, PipeReader, Read, Write};
use std::process::ExitStatus;

use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;

use super::spawn::fork;

/// Dropping it kills a child that has not answered.
pub(crate) struct Lookup {
    pid: Pid,
    exit: Option<ExitStatus>,
    /// Carries the answer, or the error's text if the child exits with 1.
    output: PipeReader,
}

impl Lookup {
    /// The answer must fit in a pipe, since it is read only when the child has exited.
    pub(crate) fn start(question: impl FnOnce() -> io::Result<String>) -> io::Result<Self> {
        let (output, mut writer) = io::pipe()?;
        let pid = fork(move |setup| {
            let answer = setup.and_then(|()| question());
            let code = answer.is_err().into();
            let text = answer.unwrap_or_else(|error| error.to_string());
            writer.write_all(text.as_bytes()).map_or(1, |()| code)
        })?;
        Ok(Self { pid, exit: None, output })
    }

    pub(crate) fn child_exited(&mut self, pid: Pid, status: ExitStatus) {
        if pid == self.pid {
            self.exit = Some(status);
        }
    }

    /// `None` while the child is running.
    pub(crate) fn answer(&mut self) -> io::Result<Option<String>> {
        let Some(exit) = self.exit else { return Ok(None) };
        let mut text = String::new();
        self.output.read_to_string(&mut text)?;
        match exit.code() {
            Some(0) => Ok(Some(text)),
            Some(_) => Err(io::Error::other(text)),
            None => Err(io::Error::other("the process that was looking it up was killed")),
        }
    }
}

impl Drop for Lookup {
    fn drop(&mut self) {
        // The pid cannot have been reused before the child is reaped.
        if self.exit.is_none() {
            kill(self.pid, Signal::SIGKILL).ok();
        }
    }
}
