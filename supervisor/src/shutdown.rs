//! Tells a shutdown of the node from a step's own end.
//!
//! systemd stops craned, and then sends SIGTERM to the supervisors and the tasks, one process after
//! another. So the tasks may have exited by the time that their supervisor gets its signal.

use std::time::Duration;

use crane_model::job::Exit;
use crane_model::warnings::SignalNumber;
use crane_process::{Process, monotonic};
use nix::unistd::Pid;

use crate::control::wakeups::Wakeups;
use crate::process::tasks::Tasks;

/// How long a supervisor waits for its own SIGTERM after one that it did not send has killed its tasks.
const WAIT_AFTER_SIGTERM: Duration = Duration::from_secs(1);
/// The same after any other exit, which may be a handler's, while craned is not running.
const WAIT_WITHOUT_CRANED: Duration = Duration::from_millis(100);

#[derive(Default)]
pub(crate) struct Shutdown {
    /// The supervisor has passed a user's SIGTERM on to the tasks.
    has_sent_sigterm: bool,
    /// Once the tasks have exited: until when a SIGTERM still explains their exit.
    deadline: Option<Duration>,
    has_ended_the_tasks: bool,
}

impl Shutdown {
    pub(crate) fn signal_sent(&mut self, signal: SignalNumber) {
        self.has_sent_sigterm |= signal == SignalNumber::TERM;
    }

    /// Returns false if one of the step's own processes sent it, which is a cancel. A sender that has
    /// exited cannot be traced, so then only `MaxRequeues` stops a job that does this in each run.
    pub(crate) fn sigterm_arrived(&mut self, sender: Pid, tasks: &Tasks) -> bool {
        let mut own = tasks.leaders().into_iter().chain(Process::descendants(Pid::this()));
        let is_shutdown = own.all(|process| process.pid != sender);
        self.has_ended_the_tasks |= is_shutdown && self.deadline.is_none_or(|at| monotonic() <= at);
        is_shutdown
    }

    /// `exit` is the worst among the tasks.
    pub(crate) fn tasks_exited(&mut self, exit: Exit, is_craned_connected: bool) {
        let sigterm = Exit { code: 0, signal: SignalNumber::TERM.get() as u8 };
        let wait = if exit.shell_code() == sigterm.shell_code() && !self.has_sent_sigterm {
            WAIT_AFTER_SIGTERM
        } else if is_craned_connected {
            Duration::ZERO
        } else {
            WAIT_WITHOUT_CRANED
        };
        self.deadline = Some(monotonic() + wait);
    }

    /// For tasks that seem to have ended by themselves, once no process is left. It waits for the
    /// deadline, which for an ordinary job has passed.
    pub(crate) fn explains_exit(&mut self, wakeups: &mut Wakeups) -> nix::Result<bool> {
        let Some(deadline) = self.deadline else { return Ok(false) };
        // The signal may have come since the last wait, and before the tasks' exit.
        let is_recent = monotonic() < deadline + WAIT_WITHOUT_CRANED;
        self.has_ended_the_tasks |= is_recent && wakeups.take_signals()?.is_some();
        while !self.has_ended_the_tasks && monotonic() < deadline {
            self.has_ended_the_tasks = wakeups.wait(Some(deadline), Vec::new())?.is_some();
        }
        Ok(self.has_ended_the_tasks)
    }

    pub(crate) fn has_ended_the_tasks(&self) -> bool {
        self.has_ended_the_tasks
    }
}
