//! A command that runs while the test goes on.

use std::process::Child;

use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;

use super::eventually;

/// The command is killed if the test ends first.
pub struct Background(pub(super) Child);

impl Background {
    pub fn signal(&self, signal: Signal) {
        kill(Pid::from_raw(self.0.id() as i32), signal).unwrap();
    }

    /// Waits for the command to end. Returns -1 if a signal killed it.
    #[track_caller]
    pub fn exit_code(mut self) -> i32 {
        let status = eventually(|| self.0.try_wait().unwrap().ok_or("the command to exit".into()));
        status.code().unwrap_or(-1)
    }
}

impl Drop for Background {
    fn drop(&mut self) {
        self.0.kill().ok();
        self.0.wait().ok();
    }
}
