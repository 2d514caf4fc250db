//! The supervisor's one wait: for a moment, a signal or a descriptor, whichever comes first.

use std::os::fd::AsFd;
use std::time::Duration;

use crane_process::monotonic;
use nix::errno::Errno;
use nix::poll::{PollFd, PollFlags, PollTimeout, poll};
use nix::sys::signal::{SigEvent, SigSet, SigevNotify, Signal};
use nix::sys::signalfd::{SfdFlags, SignalFd};
use nix::sys::timer::{Expiration, Timer, TimerSetTimeFlags};
use nix::time::ClockId;

/// How long a supervisor that someone has stopped stays so, if nothing is due before.
const LONGEST_WAIT: Duration = Duration::from_secs(5);

pub(crate) struct Wakeups {
    /// `poll`'s own timeout may run over by a thousandth of its length. The timer's signal is
    /// SIGCONT, which also continues a stopped process, so SIGSTOP cannot put off a warning or an end.
    timer: Timer,
    signals: SignalFd,
}

impl Wakeups {
    /// Blocks every signal, so that one meant for the job cannot take its supervisor away.
    pub(crate) fn new() -> nix::Result<Self> {
        SigSet::all().thread_block()?;
        let heard = Signal::SIGCHLD | Signal::SIGTERM | Signal::SIGCONT;
        let alarm = SigevNotify::SigevSignal { signal: Signal::SIGCONT, si_value: 0 };
        Ok(Self {
            timer: Timer::new(ClockId::CLOCK_MONOTONIC, SigEvent::new(alarm))?,
            signals: SignalFd::with_flags(&heard, SfdFlags::SFD_NONBLOCK | SfdFlags::SFD_CLOEXEC)?,
        })
    }

    /// Waits until the monotonic clock reads `until`, at most. Returns whether SIGTERM arrived.
    pub(crate) fn wait<'a>(
        &'a mut self,
        until: Option<Duration>,
        mut watched: Vec<PollFd<'a>>,
    ) -> nix::Result<bool> {
        let left = until.map_or(LONGEST_WAIT, |until| until.saturating_sub(monotonic()));
        // A time of zero would disarm the timer.
        let once = Expiration::OneShot(left.clamp(Duration::from_nanos(1), LONGEST_WAIT).into());
        self.timer.set(once, TimerSetTimeFlags::empty())?;
        watched.push(PollFd::new(self.signals.as_fd(), PollFlags::POLLIN));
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
