//! craned's client of the fork server, a small process that forks the supervisors. The fork server is
//! started when it is first needed, and again if it has died.

use std::io::{self, IoSlice};
use std::mem::MaybeUninit;
use std::os::fd::AsFd;
use std::os::unix::net::UnixListener;
use std::os::unix::process::CommandExt;
use std::path::Path;
use std::process::Command;

use crane_model::config::Paths;
use crane_model::node::NodeName;
use crane_model::step::StepKey;
use crane_protos::StepDir;
use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;
use rustix::net::{
    AddressFamily, SendAncillaryBuffer, SendAncillaryMessage, SendFlags, SocketFlags, SocketType,
    sendmsg, socketpair,
};
use tokio::io::Interest;
use tokio::net::UnixDatagram;

use crate::children::Children;

pub(crate) struct ForkServer {
    command: Command,
    /// The latest fork server and its socket.
    process: Option<(Pid, UnixDatagram)>,
}

impl ForkServer {
    pub(crate) fn new(node: &NodeName, paths: &Paths, spool: &Path) -> Self {
        // This path works even after an upgrade has replaced the executable.
        let mut command = Command::new("/proc/self/exe");
        command.arg0("csupervisor").arg("--node").arg(node.as_str());
        command.arg("--spool").arg(spool);
        command.arg("--credentials").arg(paths.credentials());
        command.arg("--config").arg(paths.config());
        command.arg("--commands").arg(paths.commands());
        Self { command, process: None }
    }

    /// If the fork fails, the listener is closed, which ends craned's connection to it.
    pub(super) async fn start_supervisor(
        &mut self,
        step: StepKey,
        listener: UnixListener,
        children: &Children,
    ) -> io::Result<()> {
        if let Some((pid, socket)) = &self.process
            && send(socket, step, &listener).await.is_ok()
        {
            // A fork server that was sent SIGSTOP would block every launch on the node.
            kill(*pid, Signal::SIGCONT).ok();
            return Ok(());
        }
        let (ours, theirs) =
            socketpair(AddressFamily::UNIX, SocketType::SEQPACKET, SocketFlags::CLOEXEC, None)?;
        let spawned = children.spawn(self.command.stdin(theirs));
        // The command would keep that end open, and hide the fork server's death.
        self.command.stdin(std::process::Stdio::null());
        let (pid, _) = spawned?;
        let ours = std::os::unix::net::UnixDatagram::from(ours);
        ours.set_nonblocking(true)?;
        send(&self.process.insert((pid, ours.try_into()?)).1, step, &listener).await
    }
}

async fn send(socket: &UnixDatagram, step: StepKey, listener: &UnixListener) -> io::Result<()> {
    let name = StepDir::name(step);
    let attempt = || {
        let listener = [listener.as_fd()];
        let mut space = [MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(1))];
        let mut attached = SendAncillaryBuffer::new(&mut space);
        attached.push(SendAncillaryMessage::ScmRights(&listener));
        let flags = SendFlags::NOSIGNAL;
        Ok(sendmsg(socket, &[IoSlice::new(name.as_bytes())], &mut attached, flags).map(drop)?)
    };
    socket.async_io(Interest::WRITABLE, attempt).await
}
