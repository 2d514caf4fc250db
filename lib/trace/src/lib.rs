//! A daemon's log, and the span records in it that follow a frame from host to host.
//!
//! [`Log`] never makes its daemon wait: a line that it cannot write is dropped, and counted in
//! [`lost`]. A [`Span`] is one such line.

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
