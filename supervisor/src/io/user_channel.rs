//! The step's way to its user: a batch job's files, or a crun.

use std::ffi::OsString;
use std::io;

use crane_model::{Envelope, Exit, Files, FromCrun, Io, ToCrun, Verdict};
use nix::poll::PollFd;
use nix::unistd::Pid;

use crate::Options;
use crate::io::connect;
use crate::io::notices::Notice;
use crate::io::stderr_writer::Scribe;
use crate::io::streams::Streams;
use crate::launch::exec::{Assignment, Plumbing};
use crate::launch::spawn::Account;
use crate::mpi::Ticket;

#[allow(clippy::large_enum_variant, reason = "a supervisor has only one")]
pub(crate) enum Console {
    Files(Files, Scribe),
    Crun(Streams),
    /// The crun went before the step could start.
    Gone,
    /// It may have gone, or a firewall may be in the way.
    Unreachable(String),
}

impl Console {
    pub(crate) fn open(assignment: &Assignment, envelope: Envelope) -> Self {
        let uid = assignment.step.user.uid;
        let crun = |socket| Self::Crun(Streams::new(assignment, socket, envelope));
        match &assignment.step.program.io {
            Io::Files(files) => {
                let error_file = assignment.path(files.error.as_ref().unwrap_or(&files.output));
                Self::Files(files.clone(), Scribe::new(error_file))
            }
            Io::Crun(number) => connect::on_this_host(*number, uid).map_or(Self::Gone, crun),
            Io::Callback(callback) => {
                let Options { node, credentials, .. } = &assignment.options;
                connect::on_any_host(callback, uid, credentials).map_or_else(
                    |error| {
                        let address = &callback.address;
                        Self::Unreachable(format!(
                            "{node} cannot reach crun at {address}: {error:#}"
                        ))
                    },
                    crun,
                )
            }
        }
    }

    pub(crate) fn plumbing(&mut self, task: u32) -> io::Result<Plumbing<'_>> {
        match self {
            Self::Files(files, _) => Ok(Plumbing::Files(files)),
            Self::Crun(streams) => streams.open(task),
            Self::Gone | Self::Unreachable(_) => Err(self.absence()),
        }
    }

    fn absence(&self) -> io::Error {
        io::Error::other(if let Self::Unreachable(why) = self { why } else { "crun has gone" })
    }

    /// Returns a ticket for each task, or none if the step needs no server.
    pub(crate) fn start_pmi(&mut self, assignment: &Assignment) -> anyhow::Result<Vec<Ticket>> {
        match (self, assignment.step.program.mpi) {
            (Self::Crun(streams), Some(mpi)) => streams.start_pmi(assignment, mpi),
            _ => Ok(Vec::new()),
        }
    }

    /// Call it when no task is left.
    pub(crate) fn dismiss_pmi(&self) {
        if let Self::Crun(Streams { pmi: Some(server), .. }) = self {
            server.dismiss();
        }
    }

    /// Lets calloc start its command.
    pub(crate) fn grant(&mut self, environment: OsString) -> io::Result<()> {
        let Self::Crun(streams) = self else { return Err(self.absence()) };
        streams.send(ToCrun::Granted(environment));
        Ok(())
    }

    pub(crate) fn tell(&mut self, Notice { topic, text }: Notice) {
        match self {
            Self::Files(_, scribe) => scribe.add(&text),
            Self::Crun(streams) => streams.send(ToCrun::Notice { topic, text }),
            Self::Gone | Self::Unreachable(_) => {}
        }
    }

    pub(crate) fn task_exited(&mut self, task: u32, exit: Exit) {
        if let Self::Crun(streams) = self {
            streams.read_outputs(|chosen| chosen == task);
            streams.send(ToCrun::TaskExited { task, exit });
        }
    }

    /// Call it when no process is left.
    pub(crate) fn finish(&mut self, verdict: &Verdict) {
        if let Self::Crun(streams) = self {
            while streams.read_outputs(|_| true) {}
            streams.send(ToCrun::Finished(verdict.clone()));
        }
    }

    pub(crate) fn receive(&mut self) -> Option<FromCrun> {
        if let Self::Crun(streams) = self { streams.receive() } else { None }
    }

    pub(crate) fn pump(&mut self, account: &Account) {
        match self {
            Self::Files(_, scribe) => scribe.write(account),
            Self::Crun(streams) => streams.pump(),
            Self::Gone | Self::Unreachable(_) => {}
        }
    }

    /// A child of the supervisor that is no part of the step.
    pub(crate) fn helper(&self) -> Option<Pid> {
        match self {
            Self::Files(_, scribe) => scribe.writer(),
            Self::Crun(streams) => streams.pmi.as_ref()?.pid(),
            Self::Gone | Self::Unreachable(_) => None,
        }
    }

    pub(crate) fn reaped(&mut self, pid: Pid) {
        match self {
            Self::Files(_, scribe) => scribe.reaped(pid),
            Self::Crun(Streams { pmi: Some(server), .. }) => server.reaped(pid),
            _ => {}
        }
    }

    pub(crate) fn may_close(&self) -> bool {
        if let Self::Crun(streams) = self { streams.may_close() } else { true }
    }

    pub(crate) fn watched(&self) -> Vec<PollFd<'_>> {
        if let Self::Crun(streams) = self { streams.watched() } else { Vec::new() }
    }
}
