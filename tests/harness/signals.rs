//! Keeps the test runner's signal state away from the commands that the tests start.

use std::os::unix::process::CommandExt;
use std::process::Command;

use nix::libc;
use nix::sys::signal::SigSet;

/// Starts the command with no signal ignored or blocked.
///
/// Both survive `exec`: `nohup` ignores SIGHUP, and a script's `&` ignores SIGINT and SIGQUIT. A
/// shell cannot undo that, so the tests that send those signals would depend on how they were run.
#[allow(unsafe_code)]
pub(super) fn reset_on_exec(command: &mut Command) {
    let last = libc::SIGRTMAX();
    let reset = move || {
        for signal in 1..=last {
            // SAFETY: SIG_DFL installs no handler. For SIGKILL and SIGSTOP the call only fails.
            unsafe { libc::signal(signal, libc::SIG_DFL) };
        }
        Ok(SigSet::empty().thread_set_mask()?)
    };
    // SAFETY: the closure allocates nothing, and makes only async-signal-safe calls.
    unsafe { command.pre_exec(reset) };
}
