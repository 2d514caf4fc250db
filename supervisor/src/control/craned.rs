//! The link to craned. It may close at any time, and a restarted craned connects again.

use std::io;
use std::os::fd::AsFd;
use std::os::unix::net::UnixListener;

use crane_model::{Envelope, Frame, Relay, StepStatus};
use nix::poll::{PollFd, PollFlags, PollTimeout, poll};
use nix::sys::socket::{getsockopt, sockopt};
use nix::unistd::geteuid;

use crate::control::channel::Channel;

pub(crate) struct Control {
    listener: UnixListener,
    channel: Option<Channel<Relay>>,
    envelope: Envelope,
}

impl Control {
    /// Reads the launch from the connection that craned made before it spawned this process.
    pub(crate) fn await_launch() -> io::Result<(Self, Frame<Relay>)> {
        let listener = UnixListener::from(io::stdin().as_fd().try_clone_to_owned()?);
        listener.set_nonblocking(true)?;
        let mut channel = Channel::local(listener.accept()?.0)?;
        loop {
            if let Some(frame) = channel.receive()? {
                let envelope = Envelope::opening(frame.envelope.epoch, frame.envelope.session);
                return Ok((Self { listener, channel: Some(channel), envelope }, frame));
            }
            poll(&mut [channel.watched()], PollTimeout::NONE)?;
        }
    }

    /// Takes a waiting connection in place of the last. Returns whether there was one.
    pub(crate) fn accept(&mut self) -> bool {
        let Ok((socket, _)) = self.listener.accept() else { return false };
        let peer = getsockopt(&socket, sockopt::PeerCredentials);
        let from_craned = peer.is_ok_and(|peer| peer.uid() == geteuid().as_raw());
        if from_craned {
            self.channel = Channel::local(socket).ok();
        }
        from_craned
    }

    pub(crate) fn receive(&mut self) -> Option<Relay> {
        let channel = self.channel.as_mut()?;
        channel.flush();
        let frame = channel.receive().inspect_err(|_| self.channel = None);
        Some(frame.ok()??.body)
    }

    /// If craned is away, the status is dropped: it gets a fresh one when it returns.
    pub(crate) fn report(&mut self, status: StepStatus) {
        if let Some(channel) = &mut self.channel {
            channel.send(self.envelope.seal(status));
        }
    }

    /// The envelope for another of this supervisor's links.
    pub(crate) fn opening(&self) -> Envelope {
        Envelope::opening(self.envelope.epoch, self.envelope.session)
    }

    pub(crate) fn watched(&self) -> Vec<PollFd<'_>> {
        let listener = PollFd::new(self.listener.as_fd(), PollFlags::POLLIN);
        self.channel.iter().map(Channel::watched).chain([listener]).collect()
    }
}
