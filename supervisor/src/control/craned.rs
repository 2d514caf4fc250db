//! The connection to craned. It may close at any time without harm to the step, and a restarted craned
//! connects again.

use std::io;
use std::os::fd::AsFd;
use std::os::unix::net::UnixListener;

use crane_model::wire::{Envelope, Frame, StepStatus, SupervisorCommand};
use crane_protos::{StepDir, socket};
use nix::poll::{PollFd, PollFlags, PollTimeout, poll};
use nix::sys::socket::{getsockopt, sockopt};
use nix::unistd::geteuid;

use super::channel::Channel;

pub(crate) struct CranedLink {
    listener: UnixListener,
    dir: StepDir,
    channel: Option<Channel<SupervisorCommand>>,
    envelope: Envelope,
}

impl CranedLink {
    /// Reads the launch from the connection that craned made before it spawned this process.
    pub(crate) fn await_launch(dir: StepDir) -> io::Result<(Self, Frame<SupervisorCommand>)> {
        let listener = UnixListener::from(io::stdin().as_fd().try_clone_to_owned()?);
        listener.set_nonblocking(true)?;
        let mut channel = Channel::local(listener.accept()?.0)?;
        loop {
            if let Some(frame) = channel.receive()? {
                let envelope = Envelope::new(frame.envelope.epoch, frame.envelope.session);
                return Ok((Self { listener, dir, channel: Some(channel), envelope }, frame));
            }
            poll(&mut [channel.poll_fd()], PollTimeout::NONE)?;
        }
    }

    /// Replaces the connection if craned has made a new one. Returns whether it had.
    pub(crate) fn accept(&mut self) -> bool {
        if self.channel.is_none() && !self.dir.has_socket() {
            self.listen_again().ok();
        }
        let Ok((socket, _)) = self.listener.accept() else { return false };
        let peer = getsockopt(&socket, sockopt::PeerCredentials);
        let from_craned = peer.is_ok_and(|peer| peer.uid() == geteuid().as_raw());
        if from_craned {
            self.channel = Channel::local(socket).ok();
        }
        from_craned
    }

    /// Replaces a socket that has been removed or overwritten, since craned ends a step that it cannot
    /// reach.
    fn listen_again(&mut self) -> io::Result<()> {
        crane_process::free_name(&self.dir.socket())?;
        let listener = socket::listen(&self.dir.socket())?;
        listener.set_nonblocking(true)?;
        self.listener = listener;
        Ok(())
    }

    pub(crate) fn is_connected(&self) -> bool {
        self.channel.is_some()
    }

    pub(crate) fn receive(&mut self) -> Option<SupervisorCommand> {
        let channel = self.channel.as_mut()?;
        channel.flush();
        let frame = channel.receive().inspect_err(|_| self.channel = None);
        Some(frame.ok()??.body)
    }

    /// If craned is not connected, the status is dropped. craned gets a fresh one when it connects.
    pub(crate) fn report(&mut self, status: StepStatus) {
        if let Some(channel) = &mut self.channel {
            channel.send(self.envelope.next_frame(status));
        }
    }

    /// An envelope for another of this supervisor's connections.
    pub(crate) fn new_envelope(&self) -> Envelope {
        Envelope::new(self.envelope.epoch, self.envelope.session)
    }

    pub(crate) fn poll_fds(&self) -> impl Iterator<Item = PollFd<'_>> {
        let listener = PollFd::new(self.listener.as_fd(), PollFlags::POLLIN);
        self.channel.iter().map(Channel::poll_fd).chain([listener])
    }
}
