//! Linux processes as Crane's daemons need them.
//!
//! [`Process`] names one process for good, so a signal cannot reach a later holder of its pid.
//! [`PidFile`] says whether a daemon lives.

mod pidfile;
mod tree;

use std::time::Duration;

use nix::time::ClockId;
pub use pidfile::PidFile;
pub use tree::{Process, reap_one};

/// The host's monotonic clock. Unlike an `Instant`, a reading means the same in every process.
pub fn monotonic() -> Duration {
    ClockId::CLOCK_MONOTONIC.now().expect("Linux always has a monotonic clock").into()
}

/// Raises this process's limit on open files as far as it may go.
pub fn allow_many_files() {
    use nix::sys::resource::{Resource, getrlimit, setrlimit};
    if let Ok((_, hard)) = getrlimit(Resource::RLIMIT_NOFILE) {
        setrlimit(Resource::RLIMIT_NOFILE, hard, hard).ok();
    }
}
