//! Carries the tasks' standard streams to and from crun.
//!
//! Output is read only while crun keeps up, so a slow reader slows the tasks and costs no memory.

use std::ffi::OsString;
use std::fs::File;
use std::io::{self, ErrorKind, Read, Write};
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::ffi::OsStringExt;
use std::process::Stdio;

use crane_model::{Attachment, Envelope, FromCrun, Mpi, ToCrun, ToPmi};
use nix::fcntl::{FcntlArg, OFlag, fcntl};
use nix::poll::{PollFd, PollFlags};

use crate::control::channel::{Channel, Socket};
use crate::io::terminal::Terminal;
use crate::launch::exec::{Assignment, Plumbing};
use crate::mpi;

/// What a pipe holds by default.
const CHUNK: u64 = 64 << 10;

pub(crate) struct Streams {
    /// `None` once crun has gone.
    crun: Option<Channel<FromCrun>>,
    envelope: Envelope,
    attachment: Option<Attachment>,
    user: u32,
    /// In the whole step.
    tasks: u32,
    terminal: Option<Terminal>,
    pub pmi: Option<mpi::Server>,
    outputs: Vec<Output>,
    inputs: Vec<Input>,
    /// Input that some task has yet to take.
    offered: Vec<u8>,
}

struct Output {
    task: u32,
    is_error: bool,
    pipe: File,
}

struct Input {
    pipe: File,
    taken: usize,
}

impl Streams {
    pub(crate) fn new(assignment: &Assignment, crun: Box<dyn Socket>, envelope: Envelope) -> Self {
        let mut streams = Self {
            crun: Some(Channel::new(crun)),
            envelope,
            attachment: assignment.step.program.attachment.clone(),
            user: assignment.step.user.uid,
            tasks: assignment.step.layout.iter().map(|share| share.tasks).sum(),
            terminal: None,
            pmi: None,
            outputs: Vec::new(),
            inputs: Vec::new(),
            offered: Vec::new(),
        };
        streams.send(ToCrun::Hello {
            step: assignment.key,
            job_name: assignment.step.job.name.clone(),
            node: assignment.options.node.clone(),
            node_index: assignment.node_index,
            nodes: assignment.step.layout.len() as u32,
            tasks: streams.tasks,
        });
        streams
    }

    /// Makes a task's three streams, and returns the task's ends.
    pub(crate) fn open(&mut self, task: u32) -> io::Result<Plumbing<'static>> {
        let input = match self.attachment {
            Some(Attachment::Terminal(window)) if task == 0 => {
                let terminal = self.terminal.insert(Terminal::open(self.user, window)?);
                self.inputs.push(Input { pipe: terminal.master()?, taken: 0 });
                self.outputs.push(Output { task, is_error: false, pipe: terminal.master()? });
                return terminal.slave().map(Plumbing::Terminal);
            }
            Some(Attachment::Terminal(_)) => {
                return Ok(Plumbing::Pipes(std::array::from_fn(|_| Stdio::null())));
            }
            Some(Attachment::InputTask(chosen)) if chosen >= self.tasks => {
                let last = self.tasks.saturating_sub(1);
                return Err(io::Error::other(format!("--input={chosen}: the last task is {last}")));
            }
            Some(Attachment::InputTask(chosen)) if chosen != task => Stdio::null(),
            _ => {
                let (end, pipe) = io::pipe()?;
                self.inputs.push(Input { pipe: own_end(pipe)?, taken: 0 });
                end.into()
            }
        };
        let mut output = |is_error| -> io::Result<Stdio> {
            let (pipe, end) = io::pipe()?;
            self.outputs.push(Output { task, is_error, pipe: own_end(pipe)? });
            Ok(end.into())
        };
        Ok(Plumbing::Pipes([input, output(false)?, output(true)?]))
    }

    /// Returns a ticket for each task.
    pub(crate) fn start_pmi(
        &mut self,
        assignment: &Assignment,
        mpi: Mpi,
    ) -> anyhow::Result<Vec<mpi::Ticket>> {
        let (server, mut tickets) = mpi::Server::spawn(assignment, mpi, self.envelope)?;
        self.pmi.insert(server).complete(&mut tickets).map(|()| tickets)
    }

    pub(crate) fn send(&mut self, message: ToCrun) {
        if let Some(crun) = &mut self.crun {
            crun.send(self.envelope.seal(message));
        }
    }

    /// The next thing that crun wants of the step. Its going is an `End`.
    pub(crate) fn receive(&mut self) -> Option<FromCrun> {
        loop {
            match self.crun.as_mut()?.receive().map(|frame| frame.map(|frame| frame.body)) {
                Ok(Some(FromCrun::Input(data))) if data.is_empty() => self.inputs.clear(),
                Ok(Some(FromCrun::Input(data))) => {
                    self.offered = data.into_vec();
                    self.inputs.iter_mut().for_each(|input| input.taken = 0);
                }
                Ok(Some(FromCrun::Resize(window))) => {
                    self.terminal.as_ref().map(|terminal| terminal.resize(window));
                }
                Ok(Some(FromCrun::Fenced(all))) => {
                    if let Some(server) = &mut self.pmi {
                        server.send(ToPmi::Fenced(all));
                    }
                }
                Ok(Some(FromCrun::Detach)) => self.crun = None,
                Ok(Some(FromCrun::End)) => {
                    self.hang_up();
                    return Some(FromCrun::End);
                }
                Ok(request) => return request,
                Err(_) => {
                    self.crun = None;
                    self.inputs.clear();
                    self.hang_up();
                    return Some(FromCrun::End);
                }
            }
        }
    }

    /// Closes the task's terminal. A shell ignores SIGTERM, and would hold the job until SIGKILL.
    fn hang_up(&mut self) {
        if self.terminal.take().is_some() {
            self.read_outputs(|_| true);
            self.outputs.clear();
            self.inputs.clear();
        }
    }

    /// Moves whatever can be moved without waiting.
    pub(crate) fn pump(&mut self) {
        self.feed_inputs();
        if let Some(crun) = &mut self.crun {
            crun.flush();
        }
        // The server is the user's, so it too is heard only while crun keeps up.
        while self.is_flushed()
            && let Some(message) = self.pmi.as_mut().and_then(mpi::Server::receive)
        {
            self.send(message);
        }
        if self.is_flushed() {
            self.read_outputs(|_| true);
        }
    }

    /// Passes on one pipeful from each of the chosen tasks, whether or not crun keeps up.
    pub(crate) fn read_outputs(&mut self, chosen: impl Fn(u32) -> bool) -> bool {
        let mut messages = Vec::new();
        self.outputs.retain_mut(|Output { task, is_error, pipe }| {
            if !chosen(*task) {
                return true;
            }
            let mut data = Vec::new();
            let closed = match pipe.take(CHUNK).read_to_end(&mut data) {
                Ok(length) => (length as u64) < CHUNK,
                Err(error) => error.kind() != ErrorKind::WouldBlock,
            };
            if !data.is_empty() {
                messages.push(ToCrun::Output {
                    task: *task,
                    is_error: *is_error,
                    data: OsString::from_vec(data),
                });
            }
            !closed
        });
        let any = !messages.is_empty();
        messages.into_iter().for_each(|message| self.send(message));
        any
    }

    pub(crate) fn may_close(&self) -> bool {
        self.crun.as_ref().is_none_or(Channel::may_close)
    }

    fn is_flushed(&self) -> bool {
        self.crun.as_ref().is_none_or(Channel::is_flushed)
    }

    pub(crate) fn watched(&self) -> Vec<PollFd<'_>> {
        let outputs = self.outputs.iter().filter(|_| self.is_flushed());
        let inputs = self.inputs.iter().filter(|input| input.taken < self.offered.len());
        (self.crun.iter().map(Channel::watched))
            .chain(self.pmi.as_ref().filter(|_| self.is_flushed()).and_then(mpi::Server::watched))
            .chain(outputs.map(|output| PollFd::new(output.pipe.as_fd(), PollFlags::POLLIN)))
            .chain(inputs.map(|input| PollFd::new(input.pipe.as_fd(), PollFlags::POLLOUT)))
            .collect()
    }

    fn feed_inputs(&mut self) {
        if self.offered.is_empty() {
            return;
        }
        self.inputs.retain_mut(|input| match input.pipe.write(&self.offered[input.taken..]) {
            Ok(length) => {
                input.taken += length;
                true
            }
            Err(error) => error.kind() == ErrorKind::WouldBlock,
        });
        if self.inputs.iter().all(|input| input.taken == self.offered.len()) {
            self.offered.clear();
            self.send(ToCrun::InputTaken);
        }
    }
}

fn own_end(pipe: impl Into<OwnedFd>) -> io::Result<File> {
    let pipe = File::from(pipe.into());
    set_nonblocking(&pipe)?;
    Ok(pipe)
}

pub(crate) fn set_nonblocking(pipe: &impl AsFd) -> io::Result<()> {
    Ok(fcntl(pipe, FcntlArg::F_SETFL(OFlag::O_NONBLOCK)).map(drop)?)
}
