//! The result of sending a warning, and the advice to show when it failed.

use std::ffi::OsString;
use std::fmt;
use std::time::Duration;

use crate::node::NodeName;
use crate::text::Printable;
use crate::warnings::{SignalScope, SignalSpec};

/// A record that one supervisor sent a warning once.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Delivery {
    pub spec: SignalSpec,
    pub own: bool,
    pub due: Duration,
    pub sent: Duration,
    /// The number of processes that it was sent to.
    pub reached: u32,
    /// The first [`Self::MAX_NAMED`] of those processes.
    pub recipients: Vec<Recipient>,
    pub mishap: Option<DeliveryFailure>,
    /// The program that the script's shell was waiting for, if the warning killed the shell or could
    /// not run its trap.
    pub foreground: Option<ForegroundProgram>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct ForegroundProgram {
    pub name: OsString,
    /// It, or a process that it has started, handles the warning's signal.
    pub has_handler: bool,
    pub is_crun: bool,
    /// It is a command of the script's own, and not part of a pipeline or a subshell.
    pub can_exec: bool,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Recipient {
    /// Empty if the process was gone before its name could be read.
    pub name: OsString,
    pub pid: i32,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum DeliveryFailure {
    ReachedNobody(NoRecipientReason),
    KilledScript,
    /// The rank of the first task that the signal killed.
    KilledTask(u32),
}

/// Why a batch step's warning had no process to go to.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum NoRecipientReason {
    /// Not a failure: steps launched from the script are warned by their own supervisors.
    StepsAreRunning,
    /// The warning was due at launch, and a step that starts after a warning was due does not get
    /// it.
    StepsStartedLater,
    /// A program that the script runs has a handler, but the warning lacks the `A` flag.
    ProgramHasHandler,
    CatchAllShell,
    /// Shells catch this signal for their own purposes, so a handler does not show that the script
    /// traps it.
    SignalHasOtherUses,
    NoHandler,
}

impl Delivery {
    pub const MAX_NAMED: usize = 8;

    pub fn lateness(&self) -> Duration {
        self.sent.saturating_sub(self.due)
    }

    /// What went wrong and how to fix it, worded to follow "the warning". `None` if nothing went
    /// wrong.
    pub fn complaint(&self, node: &NodeName) -> Option<String> {
        let Some(program) = &self.foreground else {
            return self.mishap?.complaint(self.spec, node);
        };
        let (name, fix) = (Printable(&program.name), program.fix(self.spec));
        Some(match self.mishap {
            Some(_) => format!(
                "killed the script, which had no handler for it and was waiting for {name}; {fix}"
            ),
            None => format!(
                "could not run the script's trap while the shell was waiting for {name} in the \
                 foreground; {fix}"
            ),
        })
    }

    pub(crate) fn is_same_sending(&self, earlier: &Self) -> bool {
        (self.spec, self.own, self.sent) == (earlier.spec, earlier.own, earlier.sent)
    }
}

impl ForegroundProgram {
    fn fix(&self, spec: SignalSpec) -> String {
        let (name, signal) = (Printable(&self.name), spec.signal);
        let option = |audience| SignalSpec { audience, ..spec }.as_option();
        let background =
            format!("run `{name} … & wait`, with a trap for {signal} that ends by waiting again");
        let all = option(SignalScope::All);
        match (self.is_crun, self.has_handler, self.can_exec) {
            (true, ..) => format!(
                "if its tasks handle {signal}, use {}; otherwise {background}",
                option(SignalScope::Tasks)
            ),
            (_, true, true) => {
                format!("{name} handles {signal}, so use {all}, or run it as `exec {name} …`")
            }
            (_, true, false) => format!("{name} handles {signal}, so use {all}"),
            _ => format!("a trap runs only between commands, so {background}"),
        }
    }
}

impl fmt::Display for Recipient {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.name.is_empty() {
            true => write!(f, "pid {}", self.pid),
            false => write!(f, "{} (pid {})", Printable(&self.name), self.pid),
        }
    }
}

impl DeliveryFailure {
    pub fn is_death(self) -> bool {
        !matches!(self, Self::ReachedNobody(_))
    }

    /// What went wrong and how to fix it, worded to follow "the warning". `None` if nothing went
    /// wrong.
    pub fn complaint(self, spec: SignalSpec, node: &NodeName) -> Option<String> {
        let signal = spec.signal;
        Some(match self {
            Self::ReachedNobody(why) => format!("reached nobody: {}", why.advice(spec)?),
            Self::KilledScript => {
                format!("killed the script, which had no handler for it; add trap '…' {signal}")
            }
            Self::KilledTask(rank) => format!(
                "killed task {rank} on {node}, which had no handler for it; handle {signal} in the \
                 program, or use B: and let the script pass it on"
            ),
        })
    }
}

impl NoRecipientReason {
    fn advice(self, spec: SignalSpec) -> Option<String> {
        let signal = spec.signal;
        let [batch, all] = [SignalScope::Batch, SignalScope::All]
            .map(|audience| SignalSpec { audience, ..spec }.as_option());
        Some(match self {
            Self::StepsAreRunning => return None,
            Self::StepsStartedLater => {
                format!("it was due before any step had started; use a shorter lead, or {batch}")
            }
            Self::ProgramHasHandler => format!(
                "a program that the script runs handles it, so use {all}, or start the \
                 program with crun"
            ),
            Self::CatchAllShell => format!(
                "an EXIT trap hides whether the script traps {signal}; if it does, use {batch}"
            ),
            Self::SignalHasOtherUses => {
                format!("to send {signal} to the script, use {batch}")
            }
            Self::NoHandler => format!(
                "no step is running and nothing handles {signal}; trap it in the script and use \
                 {batch}, or start the program with crun"
            ),
        })
    }
}
