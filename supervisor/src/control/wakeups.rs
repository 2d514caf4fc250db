//! The one place where a supervisor blocks: until a time, a signal or a descriptor, whichever is first.

use std::os::fd::AsFd;
use std::time::Duration;

use crane_process::monotonic;
use nix::errno::Errno;
use nix::poll::{PollFd, PollFlags, PollTimeout, poll};
use nix::sys::signal::{SigEvent, SigevNotify, Signal, kill};
use nix::sys::signalfd::{SfdFlags, SignalFd};
use nix::sys::timer::{Expiration, Timer, TimerSetTimeFlags};
use nix::time::ClockId;
use nix::unistd::Pid;

/// A supervisor that has been sent SIGSTOP continues after this long, or sooner if something is due.
const MAX_WAIT: Duration = Duration::from_secs(5);

pub(crate) struct Wakeups {
    /// `poll`'s own timeout may run over by a thousandth of its length. The timer's signal is
    /// SIGCONT, which also continues a stopped process, so SIGSTOP cannot delay a warning or an end.
    timer: Timer,
    signals: SignalFd,
}

/// Ends the current or the next [`Wakeups::wait`], from any thread. A spare SIGCHLD does no harm.
pub(crate) fn wake_main_loop() {
    kill(Pid::this(), Signal::SIGCHLD).ok();
}

impl Wakeups {
    /// Signals must be blocked already.
    pub(crate) fn new() -> nix::Result<Self> {
        let handled = Signal::SIGCHLD | Signal::SIGTERM | Signal::SIGCONT;
        let alarm = SigevNotify::SigevSignal { signal: Signal::SIGCONT, si_value: 0 };
        Ok(Self {
            timer: Timer::new(ClockId::CLOCK_MONOTONIC, SigEvent::new(alarm))?,
            signals: SignalFd::with_flags(
                &handled,
                SfdFlags::SFD_NONBLOCK | SfdFlags::SFD_CLOEXEC,
            )?,
        })
    }

    /// Waits until the monotonic clock reads `until`, at most. Returns as [`Self::take_signals`].
    pub(crate) fn wait<'a>(
        &'a mut self,
        until: Option<Duration>,
        mut poll_fds: Vec<PollFd<'a>>,
    ) -> nix::Result<Option<Pid>> {
        let left = until.map_or(MAX_WAIT, |until| until.saturating_sub(monotonic()));
        // A time of zero would disarm the timer.
        let once = Expiration::OneShot(left.clamp(Duration::from_nanos(1), MAX_WAIT).into());
        self.timer.set(once, TimerSetTimeFlags::empty())?;
        poll_fds.push(PollFd::new(self.signals.as_fd(), PollFlags::POLLIN));
        match poll(&mut poll_fds, PollTimeout::NONE) {
            Ok(_) | Err(Errno::EINTR) => {}
            Err(error) => return Err(error),
        }
        self.take_signals()
    }

    /// Does not wait. Returns the sender of SIGTERM, if that has arrived.
    pub(crate) fn take_signals(&self) -> nix::Result<Option<Pid>> {
        let mut sender = None;
        while let Some(signal) = self.signals.read_signal()? {
            if signal.ssi_signo == Signal::SIGTERM as u32 {
                sender = Some(Pid::from_raw(signal.ssi_pid as i32));
            }
        }
        Ok(sender)
    }
}
