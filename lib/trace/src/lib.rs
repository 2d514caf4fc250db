//! A daemon's log, and the span records in it that follow a frame from host to host.
//!
//! Start with [`Log`], which never blocks its daemon: a line that cannot be written is dropped, and
//! counted in [`lost`]. A [`Span`] builds one log line about a frame.

mod log;
mod span;

use std::sync::atomic::{AtomicU64, Ordering};

pub use log::Log;
pub use span::Span;

static LOST: AtomicU64 = AtomicU64::new(0);

/// How many log lines and trace records this process has had to drop.
pub fn lost() -> u64 {
    LOST.load(Ordering::Relaxed)
}

pub fn count_lost(records: usize) {
    LOST.fetch_add(records as u64, Ordering::Relaxed);
}
