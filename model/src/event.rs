//! A job's history.

use jiff::Timestamp;

use crate::{Cause, Delivery, HostList, JobId, JobState, Limit, NodeName, SignalNumber, StepId};

#[derive(Clone, Debug, PartialEq)]
pub struct Event {
    /// By the controller's wall clock.
    pub at: Timestamp,
    pub run: u32,
    pub kind: EventKind,
}

/// `by` is the uid of whoever asked.
#[derive(Clone, Debug, PartialEq)]
pub enum EventKind {
    Submitted,
    Held {
        by: u32,
    },
    Released {
        by: u32,
    },
    Started {
        nodes: HostList,
    },
    LimitChanged {
        by: u32,
        from: Limit,
        to: Limit,
    },
    /// The last change reached `node` after the end had begun, so `limit` stands.
    LimitRestored {
        node: NodeName,
        limit: Limit,
    },
    Suspended {
        by: u32,
    },
    Resumed {
        by: u32,
    },
    Signalled {
        by: u32,
        signal: SignalNumber,
    },
    Cancelled {
        by: u32,
        graceful: bool,
    },
    Warned {
        step: StepId,
        node: NodeName,
        delivery: Delivery,
    },
    EndBegan {
        cause: Cause,
    },
    Preempted {
        by_job: JobId,
    },
    RequeueAsked {
        by: u32,
    },
    /// The limit was shortened at the start, to fit a deadline or a reservation.
    LimitFitted {
        to: Limit,
    },
    Ended {
        state: JobState,
    },
}
