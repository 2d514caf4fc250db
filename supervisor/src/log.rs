//! A line for craned's log, which is this process's error output.

use std::fmt::Display;
use std::io::{self, Write};
use std::os::fd::AsFd;

use crane_model::{Printable, StepKey};
use nix::poll::{PollFd, PollFlags, PollTimeout, poll};

/// It is dropped if the log is not taking any, since the timers come first.
pub(crate) fn remark(step: StepKey, text: impl Display) {
    let mut log = io::stderr();
    if poll(&mut [PollFd::new(log.as_fd(), PollFlags::POLLOUT)], PollTimeout::ZERO) == Ok(1) {
        let text = Printable(text.to_string());
        log.write_all(format!("csupervisor: {step}: {text}\n").as_bytes()).ok();
    }
}
