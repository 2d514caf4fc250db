//! A job's history.

use jiff::Timestamp;

use crate::job::{EndReason, JobId, JobState, TimeLimit};
use crate::node::NodeName;
use crate::resources::Memory;
use crate::step::StepId;
use crate::text::HostList;
use crate::warnings::{Delivery, DeliveryFailure, SignalNumber};

#[derive(Clone, Debug, PartialEq)]
pub struct Event {
    /// By the controller's wall clock.
    pub at: Timestamp,
    pub run: u32,
    pub kind: EventKind,
}

impl Event {
    /// Appends a stored event to a job's history. If a warning kills a task, or is kept from its
    /// trap, its delivery is stored a second time with the failure, and this merges the two events.
    pub fn add_to(self, history: &mut Vec<Self>) {
        if let EventKind::Warned { step, node, delivery } = &self.kind
            && (delivery.mishap.is_some_and(DeliveryFailure::is_death)
                || delivery.foreground.is_some())
        {
            for earlier in history.iter_mut().rev().filter(|earlier| earlier.run == self.run) {
                if let EventKind::Warned { step: its_step, node: its_node, delivery: first } =
                    &mut earlier.kind
                    && (step, node) == (its_step, its_node)
                    && delivery.is_same_sending(first)
                {
                    (first.mishap, first.foreground) =
                        (delivery.mishap, delivery.foreground.clone());
                    return;
                }
            }
        }
        history.push(self);
    }
}

/// `by` is the uid of the user who made the request.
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
        from: TimeLimit,
        to: TimeLimit,
    },
    /// The last change of limit reached `node` after the job had begun to end, so `limit` applies
    /// instead.
    LimitRestored {
        node: NodeName,
        limit: TimeLimit,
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
        cause: EndReason,
    },
    Preempted {
        by_job: JobId,
    },
    RequeueAsked {
        by: u32,
    },
    /// The time limit was shortened when the job started, to fit a deadline, a reservation or a gap.
    LimitFitted {
        to: TimeLimit,
    },
    Ended {
        state: JobState,
    },
    /// The job's end was brought forward. `by` is `None` for a shutdown.
    Evicted {
        node: NodeName,
        by: Option<u32>,
        reason: String,
    },
    /// The job's memory on this node passed the part of its limit that `--mem-signal` names.
    MemoryPassed {
        node: NodeName,
    },
    /// This run asks for another amount of memory, or another limit, than the last did.
    Resized {
        memory: Option<Memory>,
        limit: Option<TimeLimit>,
    },
    OvertimeBegan,
    /// The job will not be extended again, perhaps to make room for another.
    OvertimeEnded {
        for_job: Option<JobId>,
    },
}
