//! Sends signals to the step's processes. A process that has exited is skipped, even if its pid has
//! been reused.

use std::collections::HashSet;
use std::ffi::OsString;
use std::os::unix::ffi::OsStringExt;

use crane_cgroup::StepCgroup;
use crane_model::warnings::{Delivery, Recipient, SignalNumber};
use crane_process::Process;

/// A process that has been continued again may go on forking for ever.
const MAX_STOP_ROUNDS: usize = 32;

/// Returns how many of the processes were still alive to get the signal.
pub(crate) fn send(processes: &[Process], signal: SignalNumber) -> u32 {
    processes.iter().filter(|process| process.signal(signal.get())).count() as u32
}

/// Sends a warning and records who got it. Names are read afterwards, so that no signal is delayed.
pub(crate) fn send_warning(mut processes: Vec<Process>, delivery: &mut Delivery) {
    processes.retain(|process| process.signal(delivery.spec.signal.get()));
    let named = processes.iter().take(Delivery::MAX_NAMED).map(|process| Recipient {
        name: OsString::from_vec(process.name().unwrap_or_default()),
        pid: process.pid.as_raw(),
    });
    (delivery.reached, delivery.recipients) = (processes.len() as u32, named.collect());
}

/// The processes that have been sent SIGTERM, so that none gets it twice.
#[derive(Default)]
pub(crate) struct Terminated(HashSet<Process>);

impl Terminated {
    /// Sends SIGCONT and SIGTERM to those of `processes` that have not had them.
    pub(crate) fn add(&mut self, mut processes: Vec<Process>) {
        processes.retain(|process| self.0.insert(*process));
        send(&processes, SignalNumber::CONT);
        send(&processes, SignalNumber::TERM);
    }
}

/// Without a freezer cgroup, this repeats SIGSTOP until no new process has been forked in the meantime.
pub(crate) fn suspend(cgroup: &StepCgroup, all_processes: impl Fn() -> Vec<Process>) {
    if cgroup.freeze() {
        return;
    }
    let mut stopped = HashSet::new();
    for _ in 0..MAX_STOP_ROUNDS {
        let mut new = all_processes();
        new.retain(|process| stopped.insert(*process));
        if send(&new, SignalNumber::STOP) == 0 {
            return;
        }
    }
}

/// SIGCONT is sent even where there is a freezer, so that on any node a program can tell that it was
/// resumed.
pub(crate) fn resume(cgroup: &StepCgroup, processes: &[Process]) {
    send(processes, SignalNumber::CONT);
    cgroup.thaw();
}
