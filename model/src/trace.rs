//! What is noted of a job's way across hosts, beyond its history. No decision depends on any of it.

use std::fmt;
use std::time::Duration;

use jiff::Timestamp;

use crate::{Envelope, HookKind, JobId, NodeName, Obstacle, StepId, Terms, Verdict};

/// Names one frame. It is shown as `3k9x0q2m7c1d:1z`, or with `{:#}` as `f=3k9x0q2m7c1d:1z`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct FrameKey {
    pub session: u64,
    pub sequence: u64,
}

impl Envelope {
    pub fn key(&self) -> FrameKey {
        FrameKey { session: self.session, sequence: self.sequence }
    }
}

impl fmt::Display for FrameKey {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let label = if f.alternate() { "f=" } else { "" };
        write!(f, "{label}{}:{}", Base36(self.session), Base36(self.sequence))
    }
}

pub struct Base36(pub u64);

impl fmt::Display for Base36 {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if self.0 >= 36 {
            Self(self.0 / 36).fmt(f)?;
        }
        char::from(b"0123456789abcdefghijklmnopqrstuvwxyz"[(self.0 % 36) as usize]).fmt(f)
    }
}

/// How a launch went on its node. Each length of time begins where the last one ends.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Liftoff {
    pub frame: FrameKey,
    /// From the frame's arrival at craned until a supervisor had it.
    pub relay: Duration,
    /// Until the tasks were running, or had failed to.
    pub setup: Duration,
    /// Until the status that carries this was taken.
    pub since: Duration,
}

#[derive(Clone, Debug, PartialEq)]
pub struct TraceRecord {
    pub job: JobId,
    pub run: u32,
    /// By the controller's wall clock. A node's moments are worked back from the arrival of its
    /// report, so they are late by the time that took, and never early.
    pub at: Timestamp,
    pub kind: TraceKind,
}

#[derive(Clone, Debug, PartialEq)]
pub enum TraceKind {
    /// From now on. With no obstacle it is held.
    Waiting {
        obstacle: Option<Obstacle>,
    },
    /// It begins with the decision, and lasts through the commit until the link has the frame.
    Dispatched {
        step: StepId,
        node: NodeName,
        frame: FrameKey,
        took: Duration,
    },
    /// It begins with the frame's arrival at craned.
    Launched {
        step: StepId,
        node: NodeName,
        liftoff: Liftoff,
    },
    /// The supervisor now works by these.
    Revised {
        step: StepId,
        node: NodeName,
        terms: Terms,
    },
    /// No process of the step is left on the node. Its supervisor, if that lived, says how long they ran.
    Finished {
        step: StepId,
        node: NodeName,
        verdict: Verdict,
        lasted: Option<Duration>,
    },
    HookEnded {
        hook: HookKind,
        node: NodeName,
        failure: Option<String>,
    },
}

#[derive(Clone, Debug, PartialEq)]
pub struct TraceRequest {
    pub job: JobId,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Trace {
    /// The name of the controller's host.
    pub controller: String,
    /// In the order in which they were noted. For an array's task, the array's waits come too.
    pub records: Vec<TraceRecord>,
    /// Why some may be missing.
    pub notices: Vec<String>,
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_key_is_two_numbers_in_lower_case_base_36() {
        let session = u64::from_str_radix("3k9x0q2m7c1d", 36).unwrap();
        assert_eq!(format!("{:#}", FrameKey { session, sequence: 71 }), "f=3k9x0q2m7c1d:1z");
        assert_eq!(FrameKey { session: u64::MAX, sequence: 0 }.to_string(), "3w5e11264sgsf:0");
    }
}
