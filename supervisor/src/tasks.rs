//! The step's processes on this node: its tasks, and everything descended from them.
//!
//! The supervisor is a subreaper, so no process can leave its tree, and the step is over exactly
//! when it has no children.

use std::collections::HashSet;
use std::ffi::OsString;
use std::io::{self, PipeReader, Read};
use std::os::fd::AsFd;
use std::os::unix::ffi::OsStringExt;
use std::process::ExitStatus;
use std::time::Duration;

use crane_model::{Delivery, Exit, Recipient, SignalNumber, SignalSpec};
use crane_process::{Process, monotonic};
use nix::poll::{PollFd, PollFlags, PollTimeout, poll};
use nix::unistd::Pid;

use crate::io::streams::set_nonblocking;

/// How long the launch waits for the tasks to reach their programs before the clock starts anyway.
const EXEC_WAIT: Duration = Duration::from_secs(1);

pub(crate) struct Task {
    pub rank: u32,
    pub process: Process,
    pub exit: Option<Exit>,
    /// Warnings that it was sent while it had no handler for them.
    pub unhandled: Vec<SignalSpec>,
    /// Closes when the task reaches its program, and otherwise says why it did not.
    complaints: PipeReader,
}

impl Task {
    pub(crate) fn new(rank: u32, process: Process, complaints: PipeReader) -> io::Result<Self> {
        set_nonblocking(&complaints)?;
        Ok(Self { rank, process, exit: None, unhandled: Vec::new(), complaints })
    }

    /// Why the task never reached its program.
    pub(crate) fn complaint(&mut self) -> Option<String> {
        let mut text = Vec::new();
        self.complaints.read_to_end(&mut text).ok();
        (!text.is_empty()).then(|| String::from_utf8_lossy(&text).into_owned())
    }
}

#[derive(Default)]
pub(crate) struct Tasks {
    tasks: Vec<Task>,
    terminated: HashSet<Process>,
}

impl Tasks {
    pub(crate) fn add(&mut self, task: Task) {
        self.tasks.push(task);
    }

    pub(crate) fn await_exec(&self) {
        let deadline = monotonic() + EXEC_WAIT;
        for task in &self.tasks {
            let left = PollTimeout::try_from(deadline.saturating_sub(monotonic()))
                .unwrap_or(PollTimeout::ZERO);
            poll(&mut [PollFd::new(task.complaints.as_fd(), PollFlags::POLLIN)], left).ok();
        }
    }

    /// Records an exit, and returns the task if the process was one.
    pub(crate) fn exited(&mut self, pid: Pid, status: ExitStatus) -> Option<&mut Task> {
        let task = self.running_mut().find(|task| task.process.pid == pid)?;
        task.exit = Some(status.into());
        Some(task)
    }

    pub(crate) fn running_mut(&mut self) -> impl Iterator<Item = &mut Task> {
        self.tasks.iter_mut().filter(|task| task.exit.is_none())
    }

    /// The first process of each task that is still running.
    pub(crate) fn leaders(&self) -> Vec<Process> {
        self.tasks.iter().filter(|task| task.exit.is_none()).map(|task| task.process).collect()
    }

    pub(crate) fn worst_exit(&self) -> Exit {
        Exit::worst(self.tasks.iter().filter_map(|task| task.exit))
    }

    /// Sends SIGCONT and SIGTERM to those of `processes` that have not had them.
    pub(crate) fn terminate(&mut self, mut processes: Vec<Process>) {
        processes.retain(|process| self.terminated.insert(*process));
        send(&processes, SignalNumber::CONT);
        send(&processes, SignalNumber::TERM);
    }
}

/// Returns how many of the processes were still there to be sent it.
pub(crate) fn send(processes: &[Process], signal: SignalNumber) -> u32 {
    processes.iter().filter(|process| process.signal(signal.get())).count() as u32
}

/// Sends a warning, and only then reads the recipients' names, so that none is kept waiting.
pub(crate) fn deliver(mut processes: Vec<Process>, delivery: &mut Delivery) {
    processes.retain(|process| process.signal(delivery.spec.signal.get()));
    let named = processes.iter().take(Delivery::MOST_NAMED).map(|process| Recipient {
        name: OsString::from_vec(process.name().unwrap_or_default()),
        pid: process.pid.as_raw(),
    });
    (delivery.reached, delivery.recipients) = (processes.len() as u32, named.collect());
}
