//! Reads a process's arguments in a thread, with a deadline.
//!
//! The kernel takes them from the process's memory, and a hung file system may hold that memory's lock.
//! No other file in `/proc` tells a script's interpreter from the same program run on another file.

use std::path::PathBuf;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::mpsc;
use std::thread;
use std::time::Duration;

use crane_process::Process;

const DEADLINE: Duration = Duration::from_millis(250);

/// Set while a read has not returned, so that one hang delays the timers only once.
static IS_READING: AtomicBool = AtomicBool::new(false);

/// `None` if the arguments cannot be read in time.
pub(super) fn has_argument(process: Process, argument: PathBuf) -> Option<bool> {
    if IS_READING.swap(true, Ordering::SeqCst) {
        return None;
    }
    let (sender, answer) = mpsc::channel();
    let reader = thread::Builder::new().spawn(move || {
        let has_argument = process.has_argument(argument.as_os_str());
        IS_READING.store(false, Ordering::SeqCst);
        sender.send(has_argument).ok();
    });
    reader.inspect_err(|_| IS_READING.store(false, Ordering::SeqCst)).ok()?;
    answer.recv_timeout(DEADLINE).ok()
}
