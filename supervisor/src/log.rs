//! Writes to craned's log, which is this process's standard error, and never waits for it.

use std::fmt::Display;
use std::io::{self, Write};
use std::os::fd::AsFd;

use crane_model::step::StepKey;
use crane_model::text::Printable;
use nix::poll::{PollFd, PollFlags, PollTimeout, poll};

/// Drops the line if writing it would block, because the timers matter more.
pub(crate) fn log(step: StepKey, text: impl Display) {
    let mut stderr = io::stderr();
    if poll(&mut [PollFd::new(stderr.as_fd(), PollFlags::POLLOUT)], PollTimeout::ZERO) == Ok(1) {
        let text = Printable(text.to_string());
        stderr.write_all(format!("csupervisor: {step}: {text}\n").as_bytes()).ok();
    }
}
