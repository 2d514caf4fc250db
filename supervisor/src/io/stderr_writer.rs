//! Appends the supervisor's notices to a batch job's error file, in order and as the job's user.
//!
//! A short-lived child does the writing, since the file may be on a server that has hung.

use std::ffi::{OsStr, OsString};
use std::fs::File;
use std::io::{self, Write};
use std::os::unix::fs::OpenOptionsExt;
use std::time::Duration;

use nix::libc;
use nix::sys::signal::{SigEvent, SigevNotify, Signal};
use nix::sys::timer::{Expiration, Timer, TimerSetTimeFlags};
use nix::time::ClockId;
use nix::unistd::Pid;

use crate::context::StepContext;
use crate::process::spawn::fork;
use crate::process::tasks::Tasks;
use crate::process::user::UnixUser;

const WRITE_TIMEOUT: Duration = Duration::from_secs(10);

/// While the script has not started, whatever holds it up is likely to hold up the child too.
const WRITE_TIMEOUT_BEFORE_START: Duration = Duration::from_secs(1);

pub(crate) struct StderrWriter {
    /// The error file's name, with its `%` patterns.
    pattern: OsString,
    unwritten: String,
    timeout: Duration,
    child: Option<Pid>,
}

impl StderrWriter {
    pub(super) fn new(pattern: &OsStr) -> Self {
        Self {
            pattern: pattern.into(),
            unwritten: String::new(),
            timeout: WRITE_TIMEOUT,
            child: None,
        }
    }

    pub(super) fn add(&mut self, line: &str) {
        self.unwritten += &format!("csupervisor: {line}\n");
    }

    /// Call it if the step ends before its script has started, so that the end is not delayed.
    pub(super) fn shorten_timeout(&mut self) {
        self.timeout = WRITE_TIMEOUT_BEFORE_START;
    }

    /// Starts a child if there is text to write and the last child has exited.
    pub(super) fn flush(&mut self, context: &StepContext, tasks: &Tasks) {
        if self.child.is_none() && !self.unwritten.is_empty() {
            let write = |()| self.write(context, tasks.user());
            self.child = fork(|setup| setup.and_then(write).is_err().into()).ok();
            self.unwritten.clear();
        }
    }

    /// Runs in the child.
    fn write(&self, context: &StepContext, known_user: Option<UnixUser>) -> io::Result<()> {
        // Some name services block every other signal while they wait.
        let kill = SigevNotify::SigevSignal { signal: Signal::SIGKILL, si_value: 0 };
        let mut timer = Timer::new(ClockId::CLOCK_MONOTONIC, SigEvent::new(kill))?;
        timer.set(Expiration::OneShot(self.timeout.into()), TimerSetTimeFlags::empty())?;

        let user = known_user.map_or_else(|| UnixUser::look_up(&context.step), Ok)?;
        user.switch_to(&context.step)?;
        // No directory is created, since the notice may be about a missing working directory.
        let mut options = File::options();
        options.append(true).create(true).custom_flags(libc::O_NONBLOCK);
        let mut file = options.open(context.expand_path(&self.pattern, 0, &user.name))?;
        file.write_all(self.unwritten.as_bytes())
    }

    pub(super) fn child(&self) -> Option<Pid> {
        self.child
    }

    pub(super) fn child_exited(&mut self, pid: Pid) {
        self.child.take_if(|child| *child == pid);
    }
}
