//! Starts the step's PMI server, and carries its fences to crun and back.

use std::ffi::OsString;
use std::fs::Permissions;
use std::io;
use std::os::fd::{AsFd, AsRawFd, OwnedFd};
use std::os::unix::fs::{PermissionsExt, chown};
use std::os::unix::net::UnixStream;
use std::os::unix::process::CommandExt;
use std::process::{Command, Stdio};
use std::time::Duration;

use anyhow::{Context, bail};
use crane_model::{Envelope, FromPmi, Mpi, PMI_SERVER_NAME, PmiSetup, ToCrun, ToPmi};
use crane_process::monotonic;
use nix::fcntl::{FcntlArg, FdFlag, fcntl};
use nix::poll::{PollFd, PollTimeout, poll};
use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;

use crate::control::channel::Channel;
use crate::launch::environment;
use crate::launch::exec::Assignment;
use crate::launch::spawn::fork_into;

/// How long the server has to load its library, which may be on a slow file system.
const PATIENCE: Duration = Duration::from_secs(30);

pub(crate) struct Server {
    /// `None` once it has been reaped.
    pid: Option<Pid>,
    channel: Option<Channel<FromPmi>>,
    envelope: Envelope,
    /// For the ranks' shared memory too, which those that are killed would leave behind.
    folder: tempfile::TempDir,
}

/// How one task finds the server.
#[derive(Default)]
pub(crate) struct Ticket {
    environment: OsString,
    socket: Option<UnixStream>,
}

impl Ticket {
    /// Call it in the task's own process.
    pub(crate) fn hand_to(&self, command: &mut Command) -> io::Result<()> {
        for name in ["PMI_FD", "PMI_RANK", "PMI_SIZE", "PMI_JOBID", "PMIX_NAMESPACE", "PMIX_RANK"] {
            // The submitter may have been a rank of another step.
            command.env_remove(name);
        }
        command.envs(crane_model::environment_entries(&self.environment));
        if let Some(socket) = &self.socket {
            command.env("PMI_FD", socket.as_raw_fd().to_string());
        }
        self.socket.iter().try_for_each(keep_open)
    }
}

impl Server {
    /// It is in the step's group and has a task's environment, but gets none of the step's signals.
    pub(crate) fn spawn(
        assignment: &Assignment,
        mpi: Mpi,
        envelope: Envelope,
    ) -> anyhow::Result<(Self, Vec<Ticket>)> {
        let Assignment { key, step, account, .. } = assignment;
        let mut private = tempfile::Builder::new();
        let folder = private
            .prefix("crane-pmi-")
            .permissions(Permissions::from_mode(0o700))
            .tempdir_in("/dev/shm")?;
        chown(&folder, Some(account.uid.as_raw()), None)?;
        let pairs =
            assignment.ranks.iter().filter(|_| mpi == Mpi::Pmi2).map(|_| UnixStream::pair());
        let (ours, theirs): (Vec<_>, Vec<_>) = pairs.collect::<io::Result<_>>()?;
        let (socket, its_end) = UnixStream::pair()?;

        let pid = fork_into(&assignment.group, account, |ready| {
            let mut command = Command::new("/proc/self/exe");
            command.arg0(PMI_SERVER_NAME).stdin(OwnedFd::from(its_end));
            command.stdout(Stdio::null()).stderr(Stdio::null());
            let first = assignment.ranks.first().copied().unwrap_or_default();
            command.env_clear().envs(environment::of_task(assignment, first));
            ready.and_then(|()| ours.iter().try_for_each(keep_open)).map(|()| command.exec()).ok();
            1
        })?;
        let mut server =
            Self { pid: Some(pid), channel: Some(Channel::local(socket)?), envelope, folder };
        server.send(ToPmi::Setup(PmiSetup {
            mpi,
            name: format!("crane.{}.{}.{}", key.job, key.run, key.step),
            layout: step.layout.clone(),
            distribution: step.program.distribution,
            node_index: assignment.node_index,
            folder: server.folder.path().to_owned(),
            sockets: ours.iter().map(AsRawFd::as_raw_fd).collect(),
        }));
        let mut sockets = theirs.into_iter();
        let tickets =
            assignment.ranks.iter().map(|_| Ticket { socket: sockets.next(), ..Ticket::default() });
        Ok((server, tickets.collect()))
    }

    /// It waits, which it may since the step has no timers yet.
    pub(crate) fn complete(&mut self, tickets: &mut [Ticket]) -> anyhow::Result<()> {
        let (channel, deadline) =
            (self.channel.as_mut().context("it has gone")?, monotonic() + PATIENCE);
        loop {
            channel.flush();
            match channel.receive().context("its server died")?.map(|frame| frame.body) {
                Some(FromPmi::Ready { environments }) => {
                    tickets
                        .iter_mut()
                        .zip(environments)
                        .for_each(|(ticket, own)| ticket.environment = own);
                    return Ok(());
                }
                Some(FromPmi::Failed(why)) => bail!(why),
                _ if deadline < monotonic() => bail!("its server does not answer"),
                _ => drop(poll(&mut [channel.watched()], PollTimeout::from(1000_u16))),
            }
        }
    }

    pub(crate) fn send(&mut self, message: ToPmi) {
        self.channel
            .iter_mut()
            .for_each(|channel| channel.send(self.envelope.seal(message.clone())));
    }

    /// The next thing that it has for crun.
    pub(crate) fn receive(&mut self) -> Option<ToCrun> {
        let channel = self.channel.as_mut()?;
        channel.flush();
        match channel.receive().inspect_err(|_| self.channel = None).ok()??.body {
            FromPmi::Fence(data) => Some(ToCrun::Fence(data)),
            FromPmi::Abort { task, code, why } => Some(ToCrun::Abort { task, code, why }),
            FromPmi::Ready { .. } | FromPmi::Failed(_) => None,
        }
    }

    pub(crate) fn watched(&self) -> Option<PollFd<'_>> {
        self.channel.as_ref().map(Channel::watched)
    }

    pub(crate) fn pid(&self) -> Option<Pid> {
        self.pid
    }

    pub(crate) fn reaped(&mut self, pid: Pid) {
        self.pid.take_if(|own| *own == pid);
    }

    /// All that it has made is in its folder, so it has nothing to tidy.
    pub(crate) fn dismiss(&self) {
        self.pid.map(|pid| kill(pid, Signal::SIGKILL));
    }
}

fn keep_open(socket: &impl AsFd) -> io::Result<()> {
    Ok(fcntl(socket, FcntlArg::F_SETFD(FdFlag::empty())).map(drop)?)
}
