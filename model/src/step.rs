//! A step as the controller records it.

use std::fmt;
use std::os::unix::process::ExitStatusExt;
use std::process::ExitStatus;
use std::time::Duration;

use jiff::Timestamp;

use crate::{
    Cause, Consumption, HostList, JobState, PayloadRef, Plan, Share, Span, StepKey, StepSpec,
    Terms, Warning,
};

/// A step's role decides who gets a warning.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Role {
    /// The job's script.
    Batch,
    /// The tasks of the crun that made the job.
    PrimaryCrun,
    /// No tasks. It keeps the clock of a job that calloc holds.
    Allocation,
    Common,
}

impl Role {
    pub fn is_primary(self) -> bool {
        self != Self::Common
    }
}

#[derive(Clone, Debug, PartialEq)]
pub struct Step {
    pub key: StepKey,
    pub role: Role,
    pub spec: StepSpec,
    pub payload: PayloadRef,
    /// When it was given its CPUs or, until then, when it was submitted.
    pub started_at: Timestamp,
    /// The job's clock at its launch.
    pub origin: Duration,
    /// One for each node. There are none while it waits for the job's other steps to free CPUs.
    pub parts: Vec<Part>,
    /// Its own warnings, as last reported.
    pub warnings: Vec<Warning>,
    /// Set once it has been told to end on every node.
    pub ending: Option<Cause>,
    pub outcome: Option<Outcome>,
}

impl Step {
    pub fn state(&self) -> JobState {
        match &self.outcome {
            Some(outcome) => outcome.state(),
            None if self.parts.is_empty() => JobState::Pending,
            None => JobState::Running,
        }
    }

    /// The step's own warnings, each with its plan under the job's `terms`.
    pub fn planned_warnings(&self, terms: &Terms) -> Vec<(Warning, Plan)> {
        let span = Span::of_step(terms, self.origin, self.spec.limit);
        self.warnings.iter().map(|warning| (*warning, warning.plan(span))).collect()
    }

    /// The primary step holds none: it is the script, or it runs the cruns that ask.
    pub fn holds_cpus(&self) -> bool {
        self.role == Role::Common && !self.spec.overlap && !self.parts.is_empty()
    }

    pub fn nodes(&self) -> HostList {
        self.parts.iter().map(|part| part.share.node.clone()).collect()
    }
}

/// The work of one supervisor.
#[derive(Clone, Debug, PartialEq)]
pub struct Part {
    pub share: Share,
    /// The node's boot id when the launch was sent; `None` until then.
    pub boot: Option<String>,
    /// The revision of the job's terms that the supervisor has; `None` until it first reports.
    pub revision: Option<u32>,
    /// How many of its deliveries are in the job's history.
    pub deliveries: u32,
    pub progress: Progress,
}

impl Part {
    /// Whether its supervisor runs under terms that are older than `revision`.
    pub fn lacks(&self, revision: u32) -> bool {
        self.boot.is_some() && self.progress == Progress::Running && self.revision < Some(revision)
    }
}

#[derive(Clone, Debug, PartialEq)]
pub enum Progress {
    Running,
    /// The end has begun, and processes remain.
    Ending(Cause),
    /// No process is left.
    Finished(Verdict),
}

impl Progress {
    pub fn cause(&self) -> Option<Cause> {
        match self {
            Self::Running => None,
            Self::Ending(cause) => Some(*cause),
            Self::Finished(verdict) => Some(verdict.cause),
        }
    }

    pub fn verdict(&self) -> Option<&Verdict> {
        match self {
            Self::Finished(verdict) => Some(verdict),
            _ => None,
        }
    }
}

/// How some processes ended.
#[derive(Clone, Debug, PartialEq)]
pub struct Verdict {
    pub cause: Cause,
    /// The worst of the tasks'.
    pub exit: Exit,
    /// What went wrong, when the cause is a failure. Otherwise empty.
    pub detail: String,
    /// `None` if nothing was measured.
    pub used: Option<Consumption>,
}

impl Verdict {
    /// For tasks that never ran, or whose exit nobody saw.
    pub fn without_exit(cause: Cause, detail: impl Into<String>) -> Self {
        let exit = if cause.is_failure() { Exit::code(1) } else { Exit::default() };
        Self { cause, exit, detail: detail.into(), used: None }
    }

    /// The processes ended by themselves, but not before the kernel had killed one for its memory.
    pub fn is_out_of_memory(&self) -> bool {
        self.cause == Cause::Exited && self.used.is_some_and(|used| used.oom_kills > 0)
    }
}

/// How and when a step or a job ended.
#[derive(Clone, Debug, PartialEq)]
pub struct Outcome {
    pub verdict: Verdict,
    pub at: Timestamp,
    /// Another run of the job follows this one.
    pub requeued: bool,
}

impl Outcome {
    pub fn state(&self) -> JobState {
        match self.verdict.cause {
            _ if self.requeued => JobState::Requeued,
            _ if self.verdict.is_out_of_memory() => JobState::OutOfMemory,
            Cause::Exited if self.verdict.exit == Exit::default() => JobState::Completed,
            Cause::Exited | Cause::LaunchFailure | Cause::SupervisorLost => JobState::Failed,
            Cause::TimeLimit | Cause::StepTimeLimit => JobState::Timeout,
            Cause::Cancelled | Cause::Requeued => JobState::Cancelled,
            Cause::Preempted => JobState::Preempted,
            Cause::Deadline => JobState::Deadline,
            Cause::NodeFailure => JobState::NodeFail,
        }
    }
}

/// A process's exit code, or the signal that killed it. It is shown as Slurm's `code:signal`.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Exit {
    pub code: u8,
    pub signal: u8,
}

impl Exit {
    pub fn code(code: u8) -> Self {
        Self { code, signal: 0 }
    }

    /// As a shell would report it.
    pub fn shell_code(self) -> u8 {
        if self.signal == 0 { self.code } else { self.signal.saturating_add(128) }
    }

    pub fn worst(exits: impl IntoIterator<Item = Self>) -> Self {
        exits.into_iter().max_by_key(|exit| exit.shell_code()).unwrap_or_default()
    }
}

impl From<ExitStatus> for Exit {
    fn from(status: ExitStatus) -> Self {
        Self { code: status.code().unwrap_or(0) as u8, signal: status.signal().unwrap_or(0) as u8 }
    }
}

impl fmt::Display for Exit {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}:{}", self.code, self.signal)
    }
}
