//! Carries the tasks' standard streams to and from crun.
//!
//! Output is read only while crun keeps up, so a slow reader slows the tasks and costs no memory.

use std::ffi::OsString;
use std::fs::File;
use std::io::{self, ErrorKind, Read, Write};
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::ffi::OsStringExt;
use std::process::Stdio;

use crane_model::step::{Attachment, Mpi};
use crane_model::wire::{Envelope, FromCrun, ToCrun, ToPmi};
use nix::fcntl::{FcntlArg, OFlag, fcntl};
use nix::poll::{PollFd, PollFlags};

use super::task_stdio::TaskStdio;
use super::terminal::Terminal;
use crate::context::StepContext;
use crate::control::channel::{Channel, Socket};
use crate::mpi::{PmiClient, PmiServer};

/// The default capacity of a pipe.
const CHUNK: u64 = 64 << 10;

pub(crate) struct Streams {
    /// `None` once crun has gone.
    crun: Option<Channel<FromCrun>>,
    envelope: Envelope,
    attachment: Option<Attachment>,
    uid: u32,
    /// The number of tasks on all of the step's nodes.
    task_count: u32,
    terminal: Option<Terminal>,
    pub pmi_server: Option<PmiServer>,
    outputs: Vec<Output>,
    inputs: Vec<Input>,
    /// Input from crun that some task has not read yet.
    pending_input: Vec<u8>,
    /// Until every task has been forked, input and its end are held back.
    accepts_input: bool,
    input_has_ended: bool,
}

struct Output {
    task: u32,
    is_error: bool,
    pipe: File,
}

struct Input {
    pipe: File,
    /// How much of the pending input has been written to the pipe.
    written: usize,
}

impl Streams {
    pub(crate) fn new(context: &StepContext, crun: Box<dyn Socket>, envelope: Envelope) -> Self {
        let mut streams = Self {
            crun: Some(Channel::new(crun)),
            envelope,
            attachment: context.step.program.attachment.clone(),
            uid: context.step.user.uid,
            task_count: context.step.layout.iter().map(|node| node.tasks).sum(),
            terminal: None,
            pmi_server: None,
            outputs: Vec::new(),
            inputs: Vec::new(),
            pending_input: Vec::new(),
            accepts_input: false,
            input_has_ended: false,
        };
        streams.send(ToCrun::Hello {
            step: context.key,
            job_name: context.step.job.name.clone(),
            node: context.options.node.clone(),
            node_index: context.node_index,
            nodes: context.step.layout.len() as u32,
            tasks: streams.task_count,
        });
        streams
    }

    /// Makes a task's three streams, and returns the task's ends.
    pub(crate) fn open_task_stdio(&mut self, task: u32) -> io::Result<TaskStdio<'static>> {
        let input = match self.attachment {
            Some(Attachment::Terminal(window)) if task == 0 => {
                let terminal = self.terminal.insert(Terminal::open(self.uid, window)?);
                self.inputs.push(Input { pipe: terminal.master()?, written: 0 });
                self.outputs.push(Output { task, is_error: false, pipe: terminal.master()? });
                return terminal.slave().map(TaskStdio::Terminal);
            }
            Some(Attachment::Terminal(_)) => {
                return Ok(TaskStdio::Pipes(std::array::from_fn(|_| Stdio::null())));
            }
            Some(Attachment::InputTask(chosen)) if chosen >= self.task_count => {
                let last = self.task_count.saturating_sub(1);
                return Err(io::Error::other(format!("--input={chosen}: the last task is {last}")));
            }
            Some(Attachment::InputTask(chosen)) if chosen != task => Stdio::null(),
            _ => {
                let (end, pipe) = io::pipe()?;
                self.inputs.push(Input { pipe: nonblocking(pipe)?, written: 0 });
                end.into()
            }
        };
        let mut output = |is_error| -> io::Result<Stdio> {
            let (pipe, end) = io::pipe()?;
            self.outputs.push(Output { task, is_error, pipe: nonblocking(pipe)? });
            Ok(end.into())
        };
        Ok(TaskStdio::Pipes([input, output(false)?, output(true)?]))
    }

    /// Call it once every task has been forked.
    pub(crate) fn accept_input(&mut self) {
        self.accepts_input = true;
    }

    /// Returns a client for each task.
    pub(crate) fn start_pmi_server(
        &mut self,
        context: &StepContext,
        mpi: Mpi,
    ) -> anyhow::Result<Vec<PmiClient>> {
        let (server, clients) = PmiServer::spawn(context, mpi, self.envelope)?;
        self.pmi_server = Some(server);
        Ok(clients)
    }

    pub(crate) fn send(&mut self, message: ToCrun) {
        if let Some(crun) = &mut self.crun {
            crun.send(self.envelope.next_frame(message));
        }
    }

    /// crun's next message, after doing what it asks of the streams. A closed connection counts as an
    /// `End`. It takes one at a time, so that a flood of messages cannot keep the timers waiting.
    pub(crate) fn receive(&mut self) -> Option<FromCrun> {
        let Ok(frame) = self.crun.as_mut()?.receive() else {
            self.crun = None;
            self.inputs.clear();
            self.hang_up();
            return Some(FromCrun::End);
        };
        let mut message = frame?.body;
        match &mut message {
            FromCrun::Input(data) if data.is_empty() => self.input_has_ended = true,
            FromCrun::Input(data) => {
                self.pending_input = std::mem::take(data).into_vec();
                self.inputs.iter_mut().for_each(|input| input.written = 0);
            }
            FromCrun::Resize(window) => {
                // The terminal may not have been opened yet.
                if let Some(Attachment::Terminal(size)) = &mut self.attachment {
                    *size = *window;
                }
                self.terminal.as_ref().map(|terminal| terminal.resize(*window));
            }
            FromCrun::Fenced(all) => {
                if let Some(server) = &mut self.pmi_server {
                    server.send(ToPmi::Fenced(std::mem::take(all)));
                }
            }
            FromCrun::Detach => self.crun = None,
            FromCrun::End => self.hang_up(),
            FromCrun::Signal(_) | FromCrun::OutOfTime | FromCrun::Conclude(_) => {}
        }
        Some(message)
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
    pub(crate) fn flush(&mut self) {
        self.feed_inputs();
        if let Some(crun) = &mut self.crun {
            crun.flush();
        }
        // The PMI server runs as the user, so it too is read only while crun keeps up.
        if self.is_flushed() {
            let messages = self.pmi_server.as_mut().map(PmiServer::receive).unwrap_or_default();
            messages.into_iter().for_each(|message| self.send(message));
        }
        if self.is_flushed() {
            self.read_outputs(|_| true);
        }
    }

    /// Sends up to one full pipe from each chosen task, even if crun is behind. Returns whether there
    /// was any output.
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

    /// Sends what the pipes hold, and closes them. A process outside the step may have a pipe open,
    /// and never stop writing.
    pub(crate) fn close_outputs(&mut self) {
        let capacity = |output: &Output| fcntl(&output.pipe, FcntlArg::F_GETPIPE_SZ).ok();
        if self.read_outputs(|_| true) {
            let most = self.outputs.iter().filter_map(capacity).max().map_or(CHUNK, |it| it as u64);
            for _ in 0..most.div_ceil(CHUNK) {
                self.read_outputs(|_| true);
            }
        }
        self.outputs.clear();
    }

    pub(crate) fn may_close(&self) -> bool {
        // Until it has its allocation, calloc sends nothing, and waits for the connection to close.
        let awaits_grant = self.attachment == Some(Attachment::NoTasks) && !self.accepts_input;
        self.is_flushed()
            && (awaits_grant || !self.crun.as_ref().is_some_and(Channel::must_close_last))
    }

    fn is_flushed(&self) -> bool {
        self.crun.as_ref().is_none_or(Channel::is_flushed)
    }

    pub(crate) fn poll_fds(&self) -> Vec<PollFd<'_>> {
        let pmi_server =
            self.pmi_server.as_ref().filter(|server| server.is_ready() && self.is_flushed());
        let outputs = self.outputs.iter().filter(|_| self.is_flushed());
        let inputs = self.inputs.iter().filter(|input| input.written < self.pending_input.len());
        (self.crun.iter().map(Channel::poll_fd))
            .chain(pmi_server.and_then(PmiServer::poll_fd))
            .chain(outputs.map(|output| PollFd::new(output.pipe.as_fd(), PollFlags::POLLIN)))
            .chain(inputs.map(|input| PollFd::new(input.pipe.as_fd(), PollFlags::POLLOUT)))
            .collect()
    }

    fn feed_inputs(&mut self) {
        if !self.accepts_input {
            return;
        }
        if self.input_has_ended {
            self.inputs.clear();
        }
        if self.pending_input.is_empty() {
            return;
        }
        self.inputs.retain_mut(|input| {
            match input.pipe.write(&self.pending_input[input.written..]) {
                Ok(length) => {
                    input.written += length;
                    true
                }
                Err(error) => error.kind() == ErrorKind::WouldBlock,
            }
        });
        if self.inputs.iter().all(|input| input.written == self.pending_input.len()) {
            self.pending_input.clear();
            self.send(ToCrun::InputTaken);
        }
    }
}

fn nonblocking(pipe: impl Into<OwnedFd>) -> io::Result<File> {
    let pipe = File::from(pipe.into());
    fcntl(&pipe, FcntlArg::F_SETFL(OFlag::O_NONBLOCK))?;
    Ok(pipe)
}
