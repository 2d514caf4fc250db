//! The supervisor's one wait: for a moment, a signal or a descriptor, whichever comes first.

use std::os::fd::AsFd;
use std::time::Duration;

use nix::errno::Errno;
use nix::poll::{PollFd, PollFlags, PollTimeout, poll};
use nix::sys::signal::{SigSet, Signal};
use nix::sys::signalfd::{SfdFlags, SignalFd};
use nix::sys::timerfd::{ClockId, Expiration, TimerFd, TimerFlags, TimerSetTimeFlags};

pub(crate) struct Wakeups {
    /// A timerfd, because `poll`'s own timeout may run over by a thousandth of its length.
    timer: TimerFd,
    signals: SignalFd,
}

impl Wakeups {
    /// Blocks every signal, so that one meant for the job cannot take its supervisor away.
    pub(crate) fn new() -> nix::Result<Self> {
        SigSet::all().thread_block()?;
        let heard = Signal::SIGCHLD | Signal::SIGTERM;
        Ok(Self {
            timer: TimerFd::new(ClockId::CLOCK_MONOTONIC, TimerFlags::TFD_CLOEXEC)?,
            signals: SignalFd::with_flags(&heard, SfdFlags::SFD_NONBLOCK | SfdFlags::SFD_CLOEXEC)?,
        })
    }

    /// Waits until the monotonic clock reads `until`, at most. Returns whether SIGTERM arrived.
    pub(crate) fn wait<'a>(
        &'a self,
        until: Option<Duration>,
        mut watched: Vec<PollFd<'a>>,
    ) -> nix::Result<bool> {
        match until {
            Some(until) => {
                // A time of zero would disarm the timer.
                let once = Expiration::OneShot(until.max(Duration::from_nanos(1)).into());
                self.timer.set(once, TimerSetTimeFlags::TFD_TIMER_ABSTIME)?;
            }
            None => self.timer.unset()?,
        }
        watched.extend(
            [self.timer.as_fd(), self.signals.as_fd()].map(|fd| PollFd::new(fd, PollFlags::POLLIN)),
        );
        match poll(&mut watched, PollTimeout::NONE) {
            Ok(_) | Err(Errno::EINTR) => {}
            Err(error) => return Err(error),
        }
        let mut terminated = false;
        while let Some(signal) = self.signals.read_signal()? {
            terminated |= signal.ssi_signo == Signal::SIGTERM as u32;
        }
        Ok(terminated)
    }
}
