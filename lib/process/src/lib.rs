//! Linux processes as Crane's daemons need them.
//!
//! [`Process`] names one process for good, so a signal cannot reach a later holder of its pid.
//! [`PidFile`] says whether a daemon lives.

mod compat;
mod pidfile;
mod tree;

use std::time::Duration;

pub use compat::*;
use nix::time::ClockId;
pub use pidfile::PidFile;
pub use tree::{Process, has_children, reap_one};

/// The host's monotonic clock. Unlike an `Instant`, a reading means the same in every process.
pub fn monotonic() -> Duration {
    ClockId::CLOCK_MONOTONIC.now().expect("Linux always has a monotonic clock").into()
}

pub fn short_host_name() -> String {
    let name = nix::unistd::gethostname().unwrap_or_default();
    name.to_string_lossy().split('.').next().unwrap_or_default().to_owned()
}

pub fn random<const N: usize>() -> [u8; N] {
    let mut bytes = [0; N];
    getrandom::fill(&mut bytes).expect("Linux always has random bytes");
    bytes
}

/// Raises this process's limit on open files as far as it may go.
pub fn raise_file_limit() {
    use nix::sys::resource::{Resource, getrlimit, setrlimit};
    if let Ok((_, hard)) = getrlimit(Resource::RLIMIT_NOFILE) {
        setrlimit(Resource::RLIMIT_NOFILE, hard, hard).ok();
    }
}

/// Keeps descriptors that this process inherited, other than the standard three, from its children.
#[allow(unsafe_code)]
pub fn set_cloexec_on_inherited() {
    let entries = std::fs::read_dir("/proc/self/fd").into_iter().flatten().flatten();
    let numbers = entries.filter_map(|entry| entry.file_name().to_str()?.parse::<i32>().ok());
    for descriptor in numbers.filter(|descriptor| *descriptor > 2) {
        // SAFETY: this sets a flag and closes nothing, and on a closed descriptor it only fails.
        unsafe { nix::libc::fcntl(descriptor, nix::libc::F_SETFD, nix::libc::FD_CLOEXEC) };
    }
}

/// Opens a job's output file, making its folder if need be. It appends, so that several writers can
/// share the file. `flags` are added to `open`'s.
pub fn create_output(path: &std::path::Path, flags: i32) -> std::io::Result<std::fs::File> {
    use std::os::unix::fs::OpenOptionsExt;
    path.parent().map(std::fs::create_dir_all).transpose()?;
    std::fs::File::options().append(true).create(true).custom_flags(flags).open(path)
}
