//! The states of jobs and steps, under Slurm's names.

use std::fmt;

/// The order matters: every state from `Completed` on is final.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum JobState {
    Pending,
    Running,
    Suspended,
    Completing,
    Completed,
    Failed,
    Timeout,
    Cancelled,
    NodeFail,
    Preempted,
    Deadline,
    OutOfMemory,
    /// The state of a run that was followed by another. It is never a job's last state.
    Requeued,
}

impl JobState {
    pub const ALL: &[Self] = &[
        Self::Pending,
        Self::Running,
        Self::Suspended,
        Self::Completing,
        Self::Completed,
        Self::Failed,
        Self::Timeout,
        Self::Cancelled,
        Self::NodeFail,
        Self::Preempted,
        Self::Deadline,
        Self::OutOfMemory,
        Self::Requeued,
    ];

    fn names(self) -> (&'static str, &'static str) {
        match self {
            Self::Pending => ("PENDING", "PD"),
            Self::Running => ("RUNNING", "R"),
            Self::Suspended => ("SUSPENDED", "S"),
            Self::Completing => ("COMPLETING", "CG"),
            Self::Completed => ("COMPLETED", "CD"),
            Self::Failed => ("FAILED", "F"),
            Self::Timeout => ("TIMEOUT", "TO"),
            Self::Cancelled => ("CANCELLED", "CA"),
            Self::NodeFail => ("NODE_FAIL", "NF"),
            Self::Preempted => ("PREEMPTED", "PR"),
            Self::Deadline => ("DEADLINE", "DL"),
            Self::OutOfMemory => ("OUT_OF_MEMORY", "OOM"),
            Self::Requeued => ("REQUEUED", "RQ"),
        }
    }

    pub fn name(self) -> &'static str {
        self.names().0
    }

    pub fn code(self) -> &'static str {
        self.names().1
    }

    pub fn is_final(self) -> bool {
        self >= Self::Completed
    }
}

impl fmt::Display for JobState {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.name())
    }
}
