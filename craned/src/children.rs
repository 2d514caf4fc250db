//! Reaps craned's children, and kills the processes that a dead supervisor left behind.

use std::collections::HashMap;
use std::io;
use std::process::{Command, ExitStatus};
use std::sync::{Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use crane_model::warnings::SignalNumber;
use crane_process::{Process, reap_one};
use nix::unistd::Pid;
use tokio::sync::oneshot::{Receiver, Sender, channel};

/// craned is a subreaper, so any child that it did not spawn is an orphan: a process of a dead
/// supervisor, or a supervisor of a dead fork server.
#[derive(Default)]
pub(crate) struct Children {
    spawned: Mutex<HashMap<Pid, Sender<ExitStatus>>>,
}

impl Children {
    /// Returns the child's pid, and a receiver for its exit status.
    pub(crate) fn spawn(&self, command: &mut Command) -> io::Result<(Pid, Receiver<ExitStatus>)> {
        let (pid, (sender, exit)) = (Pid::from_raw(command.spawn()?.id() as i32), channel());
        self.spawned().insert(pid, sender);
        Ok((pid, exit))
    }

    pub(crate) fn reap(&self) {
        while let Ok(Some((pid, status))) = reap_one() {
            self.spawned().remove(&pid).map(|sender| sender.send(status));
        }
    }

    /// Returns once `recorded`, their sessions, craned's orphans and all their descendants are dead.
    /// `supervisors` lists the supervisors of the node's steps, which are spared.
    pub(crate) async fn kill_orphans(
        &self,
        recorded: &[Process],
        supervisors: impl Fn() -> Vec<Process>,
    ) {
        loop {
            let (mut roots, supervisors) = (Process::own_children(), supervisors());
            roots.retain(|child| {
                !self.spawned().contains_key(&child.pid) && !supervisors.contains(child)
            });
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

    fn spawned(&self) -> MutexGuard<'_, HashMap<Pid, Sender<ExitStatus>>> {
        self.spawned.lock().unwrap_or_else(PoisonError::into_inner)
    }
}
