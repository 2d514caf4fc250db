//! Keeps SIGHUP, SIGUSR1 and SIGUSR2 from killing a daemon.
//!
//! They are caught and not ignored, because the daemon's children would inherit an ignored signal.
#![allow(unsafe_code)]

use std::sync::atomic::{AtomicBool, Ordering};

use nix::libc;
use nix::sys::signal::{SaFlags, SigAction, SigHandler, SigSet, Signal, sigaction};

/// The signals that [`survive_signals`] is for.
pub const STRAY_SIGNALS: [Signal; 3] = [Signal::SIGHUP, Signal::SIGUSR1, Signal::SIGUSR2];

static HAD_HANGUP: AtomicBool = AtomicBool::new(false);

extern "C" fn note(signal: libc::c_int) {
    HAD_HANGUP.fetch_or(signal == libc::SIGHUP, Ordering::Relaxed);
}

/// Catches and unblocks the signals. Call it before any other handler is installed for them.
pub fn survive_signals(signals: &[Signal]) -> nix::Result<()> {
    let action = SigAction::new(SigHandler::Handler(note), SaFlags::SA_RESTART, SigSet::empty());
    for signal in signals {
        // SAFETY: the handler only sets an atomic flag.
        unsafe { sigaction(*signal, &action) }?;
    }
    SigSet::from_iter(signals.iter().copied()).thread_unblock()
}

/// Whether SIGHUP has come since [`survive_signals`], for a daemon that was not yet ready to act on it.
pub fn had_hangup() -> bool {
    HAD_HANGUP.load(Ordering::Relaxed)
}
