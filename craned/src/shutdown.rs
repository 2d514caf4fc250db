//! `craned --shutdown`: when a craned that has warned its steps may let the host go down.

use std::io;
use std::os::unix::net::UnixDatagram;
use std::path::PathBuf;
use std::time::Duration;

use crane_model::config::Paths;
use crane_model::node::{NodeName, ShutdownTimes};
use crane_process::read_regular_file;
use crane_protos::{Message, replace_file};

/// How long after SIGKILL is due the steps have to report.
const KILL_MARGIN: Duration = Duration::from_secs(5);
const SYNC_TIME: Duration = Duration::from_secs(20);
/// How long the controller has to accept the connection, and how long to store the last result.
const CONNECT_WAIT: Duration = Duration::from_secs(2);
const STORE_WAIT: Duration = Duration::from_secs(5);
/// An order to run an epilog follows the last result within this time.
const EPILOG_WAIT: Duration = Duration::from_millis(300);

/// What the node is still doing, from the most to the least pressing.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum RemainingWork {
    StepsOrHooks,
    Connecting,
    /// The controller has yet to store some results.
    Reporting,
    Nothing,
}

/// Keeps `ShutdownGrace` and `KillWait` for a shutdown at which the controller cannot be asked.
pub(crate) struct ShutdownTimesFile(PathBuf);

impl ShutdownTimesFile {
    pub(crate) fn new(paths: &Paths, node: &NodeName) -> Self {
        Self(paths.node_pid(node).with_extension("shutdown"))
    }

    /// As the controller last gave them, or else the defaults.
    pub(crate) fn read(&self) -> ShutdownTimes {
        let stored = read_regular_file(&self.0).ok();
        stored.and_then(|bytes| ShutdownTimes::from_bytes(&bytes).ok()).unwrap_or_default()
    }

    pub(crate) fn write(&self, times: ShutdownTimes) -> io::Result<()> {
        if times == self.read() { Ok(()) } else { replace_file(&self.0, &times.to_bytes()) }
    }
}

pub(crate) struct Shutdown {
    began: Duration,
    deadline: Duration,
    activity: RemainingWork,
    since: Duration,
}

impl Shutdown {
    pub(crate) const POLL: Duration = Duration::from_millis(20);

    pub(crate) fn begin(times: ShutdownTimes, now: Duration) -> Self {
        let deadline = now + times.grace + times.kill_wait + KILL_MARGIN;
        Self { began: now, deadline, activity: RemainingWork::StepsOrHooks, since: now }
    }

    /// Asks systemd, if that has started this process, not to give up on it.
    pub(crate) fn extend_unit_timeout(&self) -> io::Result<()> {
        let Some(socket) = std::env::var_os("NOTIFY_SOCKET") else { return Ok(()) };
        let needed = self.deadline - self.began + SYNC_TIME;
        let message = format!("EXTEND_TIMEOUT_USEC={}", needed.as_micros());
        UnixDatagram::unbound()?.send_to(message.as_bytes(), socket).map(drop)
    }

    pub(crate) fn is_over(&mut self, activity: RemainingWork, now: Duration) -> bool {
        if std::mem::replace(&mut self.activity, activity) != activity {
            self.since = now;
        }
        let end = match activity {
            RemainingWork::StepsOrHooks => self.deadline,
            RemainingWork::Connecting => self.began + CONNECT_WAIT,
            RemainingWork::Reporting => self.since + STORE_WAIT,
            RemainingWork::Nothing => self.since + EPILOG_WAIT,
        };
        now >= end.min(self.deadline)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_steps_and_hooks_are_awaited_for_long_and_never_past_the_deadline() {
        let seconds = Duration::from_secs;
        let times = ShutdownTimes { grace: seconds(100), kill_wait: seconds(30) };
        for (activity, end) in [
            (RemainingWork::StepsOrHooks, 135),
            (RemainingWork::Connecting, 2),
            (RemainingWork::Reporting, 5),
            (RemainingWork::Nothing, 1),
        ] {
            let mut shutdown = Shutdown::begin(times, seconds(0));
            assert_eq!((0..200).find(|now| shutdown.is_over(activity, seconds(*now))), Some(end));
        }
    }
}
