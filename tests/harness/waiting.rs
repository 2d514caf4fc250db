//! Waits for a condition by polling.

use std::time::{Duration, Instant};

/// Generous, because the machine may be busy. A passing test does not wait for it.
const WAIT_TIMEOUT: Duration = Duration::from_secs(60);
const MIN_POLL_INTERVAL: Duration = Duration::from_millis(20);
const MAX_POLL_INTERVAL: Duration = Duration::from_millis(250);

/// Polls until `check` returns `Ok`. If it never does, the panic shows the last `Err`.
#[track_caller]
pub fn eventually<T>(mut check: impl FnMut() -> Result<T, String>) -> T {
    let start = Instant::now();
    loop {
        let poll_start = Instant::now();
        match check() {
            Ok(value) => return value,
            Err(seen) => assert!(start.elapsed() < WAIT_TIMEOUT, "gave up waiting: {seen}"),
        }
        // A check that runs a command takes CPU time from the other tests, so a long wait backs off.
        // A check that only reads a file stays at the minimum.
        let interval = (poll_start.elapsed() * 20).min(start.elapsed() / 2);
        std::thread::sleep(interval.clamp(MIN_POLL_INTERVAL, MAX_POLL_INTERVAL));
    }
}

#[track_caller]
pub fn wait_until(what: &str, mut holds: impl FnMut() -> bool) {
    eventually(|| holds().then_some(()).ok_or_else(|| what.to_owned()));
}
