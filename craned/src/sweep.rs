//! Reaps craned's children, and kills what a dead supervisor left behind.

use std::collections::HashSet;
use std::io;
use std::process::Command;
use std::sync::{Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use crane_model::SignalNumber;
use crane_process::{Process, reap_one};
use nix::unistd::Pid;

/// craned is a subreaper, so any child that it did not spawn is a dead supervisor's orphan.
#[derive(Default)]
pub(crate) struct Children {
    supervisors: Mutex<HashSet<Pid>>,
}

impl Children {
    pub(crate) fn spawn(&self, command: &mut Command) -> io::Result<()> {
        self.supervisors().insert(Pid::from_raw(command.spawn()?.id() as i32));
        Ok(())
    }

    pub(crate) fn reap(&self) {
        while let Ok(Some((pid, _))) = reap_one() {
            self.supervisors().remove(&pid);
        }
    }

    /// Returns once `recorded`, their sessions, craned's orphans and all their descendants are dead.
    pub(crate) async fn sweep(&self, recorded: &[Process]) {
        loop {
            let mut roots = Process::own_children();
            roots.retain(|child| !self.supervisors().contains(&child.pid));
            roots.extend(Process::in_sessions_of(recorded));
            roots.extend(recorded.iter().filter(|process| process.is_alive()));
            if roots.is_empty() {
                return;
            }
            // All are found before any is killed, since a dead parent no longer lists its children.
            let descendants: Vec<Process> =
                roots.iter().flat_map(|root| Process::descendants(root.pid)).collect();
            for process in roots.iter().chain(&descendants) {
                process.signal(SignalNumber::KILL.get());
            }
            tokio::time::sleep(Duration::from_millis(20)).await;
        }
    }

    fn supervisors(&self) -> MutexGuard<'_, HashSet<Pid>> {
        self.supervisors.lock().unwrap_or_else(PoisonError::into_inner)
    }
}
