//! Carries the tasks' standard streams to and from crun.
//!
//! Output is read only while crun keeps up, so a slow reader slows the tasks and costs no memory.

use std::fs::File;
use std::io;
use std::os::fd::OwnedFd;
use std::os::unix::ffi::OsStringExt;
use std::process::Stdio;
use std::time::Duration;

use crane_model::job::earliest;
use crane_model::step::{Attachment, Mpi, TerminalSize};
use crane_model::wire::{Envelope, FromCrun, ToCrun, ToPmi};
use nix::fcntl::{FcntlArg, OFlag, fcntl};
use nix::poll::PollFd;

use super::inputs::Inputs;
use super::outputs::Outputs;
use super::pipe_threads::{Call, Guarded, PipeThreads};
use super::task_stdio::TaskStdio;
use super::terminal::Terminal;
use crate::context::StepContext;
use crate::control::channel::{Channel, Socket};
use crate::mpi::{PmiClient, PmiServer};

pub(crate) struct Streams {
    /// `None` once crun has gone.
    crun: Option<Channel<FromCrun>>,
    envelope: Envelope,
    attachment: Option<Attachment>,
    uid: u32,
    /// The number of tasks on all of the step's nodes.
    task_count: u32,
    terminal: Option<Guarded<Terminal>>,
    /// A size that the terminal is given once the last change has returned.
    next_size: Option<TerminalSize>,
    resizing: Option<Call<()>>,
    pub pmi_server: Option<PmiServer>,
    threads: PipeThreads,
    outputs: Outputs,
    inputs: Inputs,
    /// Until every task has been forked, input and its end are held back.
    accepts_input: bool,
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
            next_size: None,
            resizing: None,
            pmi_server: None,
            threads: PipeThreads::default(),
            outputs: Outputs::default(),
            inputs: Inputs::default(),
            accepts_input: false,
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
                let terminal = Terminal::open(self.uid, window)?;
                let slave = terminal.slave()?;
                self.inputs.add(self.threads.guard(terminal.master()?));
                self.outputs.add(task, false, self.threads.guard(terminal.master()?));
                self.terminal = Some(self.threads.guard(terminal));
                return Ok(TaskStdio::Terminal(slave));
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
                self.inputs.add(self.threads.guard(nonblocking(pipe)?));
                end.into()
            }
        };
        let mut output = |is_error| -> io::Result<Stdio> {
            let (pipe, end) = io::pipe()?;
            self.outputs.add(task, is_error, self.threads.guard(nonblocking(pipe)?));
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

    /// A task's exit follows up to one full pipe of its output, even if crun is behind. The step's
    /// result follows all that the pipes hold, and closes them.
    pub(crate) fn send(&mut self, message: ToCrun) {
        if let Some(message) = self.outputs.order(message) {
            send_now(&mut self.crun, &mut self.envelope, message);
        }
    }

    /// crun's next message, after doing what it asks of the streams. A closed connection counts as an
    /// `End`. It takes one at a time, so that a flood of messages cannot keep the timers waiting.
    pub(crate) fn receive(&mut self) -> Option<FromCrun> {
        let Ok(frame) = self.crun.as_mut()?.receive() else {
            self.crun = None;
            self.inputs.close();
            self.hang_up();
            return Some(FromCrun::End);
        };
        let mut message = frame?.body;
        match &mut message {
            FromCrun::Input(data) => self.inputs.receive(std::mem::take(data).into_vec()),
            FromCrun::Resize(window) => {
                // The terminal may not have been opened yet.
                if let Some(Attachment::Terminal(size)) = &mut self.attachment {
                    *size = *window;
                }
                self.next_size = self.terminal.is_some().then_some(*window);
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
            self.outputs.close();
            self.inputs.close();
        }
    }

    /// Moves whatever can be moved without waiting.
    pub(crate) fn flush(&mut self) {
        self.resize_terminal();
        if self.accepts_input && self.inputs.advance() {
            self.send(ToCrun::InputTaken);
        }
        if let Some(crun) = &mut self.crun {
            crun.flush();
        }
        // The PMI server runs as the user, so it too is read only while crun keeps up.
        if self.is_flushed() {
            let messages = self.pmi_server.as_mut().map(PmiServer::receive).unwrap_or_default();
            messages.into_iter().for_each(|message| self.send(message));
        }
        self.outputs.advance(self.is_flushed(), |message| {
            send_now(&mut self.crun, &mut self.envelope, message);
            self.crun.as_ref().is_none_or(Channel::is_flushed)
        });
        self.threads.start_as_needed();
    }

    fn resize_terminal(&mut self) {
        if let Some(terminal) = &self.terminal
            && self.resizing.as_ref().is_none_or(Call::has_returned)
            && let Some(size) = self.next_size.take()
        {
            self.resizing = Some(terminal.call(move |terminal| drop(terminal.resize(size))));
        }
    }

    pub(crate) fn wake_at(&self) -> Option<Duration> {
        earliest(self.outputs.wake_at(), self.threads.wake_at())
    }

    pub(crate) fn may_close(&self) -> bool {
        // Until it has its allocation, calloc sends nothing, and waits for the connection to close.
        let awaits_grant = self.attachment == Some(Attachment::NoTasks) && !self.accepts_input;
        self.is_flushed()
            && (self.crun.is_none() || !self.outputs.has_waiting_messages())
            && (awaits_grant || !self.crun.as_ref().is_some_and(Channel::must_close_last))
    }

    fn is_flushed(&self) -> bool {
        self.crun.as_ref().is_none_or(Channel::is_flushed)
    }

    pub(crate) fn poll_fds(&self) -> Vec<PollFd<'_>> {
        let pmi_server =
            self.pmi_server.as_ref().filter(|server| server.is_ready() && self.is_flushed());
        (self.crun.iter().map(Channel::poll_fd))
            .chain(pmi_server.and_then(PmiServer::poll_fd))
            .chain(self.outputs.poll_fds().filter(|_| self.is_flushed()))
            .chain(self.inputs.poll_fds())
            .collect()
    }
}

fn send_now(crun: &mut Option<Channel<FromCrun>>, envelope: &mut Envelope, message: ToCrun) {
    if let Some(crun) = crun {
        crun.send(envelope.next_frame(message));
    }
}

fn nonblocking(pipe: impl Into<OwnedFd>) -> io::Result<File> {
    let pipe = File::from(pipe.into());
    fcntl(&pipe, FcntlArg::F_SETFL(OFlag::O_NONBLOCK))?;
    Ok(pipe)
}
