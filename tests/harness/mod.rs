//! Real clusters, run through the real executable.
//!
//! [`Cluster`] is a personal cluster in a temporary folder, and runs shell lines against it.
//! [`Hosts`] is a cluster of several hosts, and gives such a shell on each.
//! [`Recording`] is what a real process saw of its signals.

mod background;
pub mod builds;
pub mod cgroups;
mod cluster;
mod hosts;
mod job;
mod postgres;
mod recording;
mod site;
mod terminal;

use std::net::{SocketAddr, TcpListener};
use std::time::{Duration, Instant};

pub use self::background::Background;
pub use self::cluster::Cluster;
pub use self::hosts::Hosts;
pub use self::job::{DISTANT, Job};
pub use self::postgres::Postgres;
pub use self::recording::Recording;
pub use self::terminal::Terminal;

/// Generous, because the machine may be busy. A passing test does not wait for it.
const PATIENCE: Duration = Duration::from_secs(60);

/// Polls until `look` gives `Ok`. If it never does, the panic shows the last `Err`.
#[track_caller]
pub fn eventually<T>(mut look: impl FnMut() -> Result<T, String>) -> T {
    let deadline = Instant::now() + PATIENCE;
    loop {
        match look() {
            Ok(value) => return value,
            Err(seen) => assert!(Instant::now() < deadline, "gave up waiting: {seen}"),
        }
        std::thread::sleep(Duration::from_millis(20));
    }
}

#[track_caller]
pub fn wait_until(what: &str, mut holds: impl FnMut() -> bool) {
    eventually(|| holds().then_some(()).ok_or_else(|| what.to_owned()));
}

/// On loopback. Each process has an address of its own, so a free port stays free.
pub fn free_address() -> SocketAddr {
    let [_, a, b, c] = std::process::id().to_be_bytes();
    TcpListener::bind(format!("127.{}.{b}.{c}:0", a + 1)).unwrap().local_addr().unwrap()
}

#[track_caller]
pub fn assert_has(text: &str, part: &str) {
    assert!(text.contains(part), "no {part:?} in:\n{text}");
}
