//! Who gets a warning.
//!
//! | Flag | Batch step | crun step |
//! |---|---|---|
//! | `B` | the script's own process | not armed |
//! | none | the script, if it plainly expects it | every process |
//! | `T` | the script, if it plainly expects it | each task's first process |
//! | `A` | every process with a handler, except catch-all shells | every process |
//!
//! A job's warning skips any crun. Its step has a timer of its own, and crun would repeat it.

use std::path::Path;

use crane_model::{Audience, CRUN_PROCESS_NAMES, Nobody, Role, SignalNumber, Warning};
use crane_process::Process;
use nix::sys::signal::Signal::{self, *};

/// A step at the moment of a warning.
pub(crate) struct Scene<'a> {
    pub role: Role,
    pub script: &'a Path,
    /// Each running task's first process.
    pub leaders: Vec<Process>,
    /// Finds every process, which `B` and `T` need not wait for.
    pub everyone: &'a dyn Fn() -> Vec<Process>,
}

impl Scene<'_> {
    pub(crate) fn recipients(&self, warning: &Warning) -> Result<Vec<Process>, Nobody> {
        let signal = warning.spec.signal;
        let mut recipients = match (self.role, warning.spec.audience) {
            (_, Audience::Batch) => return Ok(self.leaders.clone()),
            (Role::Batch, Audience::All) => return self.with_handlers(signal),
            (Role::Batch, _) => return self.expectant_script(signal).map(|script| vec![script]),
            (_, Audience::Tasks) => self.leaders.clone(),
            (_, Audience::Steps | Audience::All) => (self.everyone)(),
        };
        recipients.retain(|process| warning.own || !is_crun(*process));
        Ok(recipients)
    }

    /// Whether a warning that is due at launch would now be handled.
    pub(crate) fn is_ready_for(&self, warning: &Warning) -> bool {
        let signal = warning.spec.signal;
        match (self.role, warning.spec.audience) {
            (Role::Allocation, _) => true,
            (Role::Batch, Audience::Batch) | (Role::PrimaryCrun | Role::Common, _) => {
                self.leaders.iter().all(|leader| leader.caught_signals() & bit(signal.get()) != 0)
            }
            (Role::Batch, _) => self.recipients(warning).is_ok(),
        }
    }

    fn with_handlers(&self, signal: SignalNumber) -> Result<Vec<Process>, Nobody> {
        let (cruns, mut others): (Vec<_>, Vec<_>) =
            (self.everyone)().into_iter().partition(|process| is_crun(*process));
        others.retain(|process| handles(*process, signal));
        match (others.is_empty(), cruns.is_empty()) {
            (false, _) => Ok(others),
            (true, false) => Err(Nobody::StepsAreRunning),
            (true, true) if self.script_catches_all() => Err(Nobody::CatchAllShell),
            (true, true) => Err(Nobody::NoHandler),
        }
    }

    /// The script, if it traps the signal and only forgot `B`.
    fn expectant_script(&self, signal: SignalNumber) -> Result<Process, Nobody> {
        let everyone = (self.everyone)();
        if everyone.iter().any(|process| is_crun(*process)) {
            return Err(Nobody::StepsAreRunning);
        }
        let is_script = |process: &&Process| process.has_argument(self.script.as_os_str());
        let only_for_users = signal.is_real_time()
            || [SignalNumber::USR1, SignalNumber::USR2, SignalNumber::URG, SignalNumber::XCPU]
                .contains(&signal);
        match self.leaders.iter().find(is_script).filter(|script| handles(**script, signal)) {
            Some(script) if only_for_users => Ok(*script),
            Some(_) => Err(Nobody::SignalHasOtherUses),
            None if everyone.iter().any(|process| handles(*process, signal)) => {
                Err(Nobody::ProgramHasHandler)
            }
            None if self.script_catches_all() => Err(Nobody::CatchAllShell),
            None => Err(Nobody::NoHandler),
        }
    }

    fn script_catches_all(&self) -> bool {
        self.leaders.iter().any(|script| catches_all(script.caught_signals()))
    }
}

/// The name is not enough, for a container runtime has it too.
pub(crate) fn is_crun(process: Process) -> bool {
    process
        .name()
        .is_some_and(|name| CRUN_PROCESS_NAMES.iter().any(|known| known.to_bytes() == name))
        && process.runs_this_program()
}

/// Whether the process has a handler for the signal that says something about its intent.
pub(crate) fn handles(process: Process, signal: SignalNumber) -> bool {
    let caught = process.caught_signals();
    caught & bit(signal.get()) != 0 && !catches_all(caught)
}

/// Bash with an EXIT trap catches every fatal signal, only to run that trap and die. Go programs
/// catch these too and survive, but they also catch SIGPROF, which bash leaves alone.
fn catches_all(caught: u64) -> bool {
    const RARELY_CAUGHT: [Signal; 8] =
        [SIGILL, SIGTRAP, SIGABRT, SIGBUS, SIGFPE, SIGSEGV, SIGSYS, SIGVTALRM];
    RARELY_CAUGHT.iter().all(|signal| caught & bit(*signal as i32) != 0)
        && caught & bit(SIGPROF as i32) == 0
}

fn bit(signal: i32) -> u64 {
    1 << (signal - 1)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_shell_with_an_exit_trap_catches_all() {
        let (bash_with_exit_trap, bash_with_usr1_trap, go) =
            (0x4381_7efb, 0x1_0202, 0xffff_fffd_7fc1_feff);
        assert!(catches_all(bash_with_exit_trap));
        assert!(!catches_all(bash_with_usr1_trap));
        assert!(!catches_all(go));
    }
}
