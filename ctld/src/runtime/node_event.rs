//! What the core is told about a node.
//!
//! A node does not repeat itself while its connection lasts. So the event loop keeps each event
//! until its batch is on disk, and applies it again if the batch is undone.

use std::collections::{BTreeSet, VecDeque};

use crane_model::job::LookupOutcome;
use crane_model::node::{Enforcement, HookKey, NodeName};
use crane_model::step::StepKey;
use crane_model::wire::{StepReport, StepSummary};

use crate::core::{Cluster, Now};

/// Numbers the connections that this controller has accepted.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Connection(pub(super) u32);

pub struct NodeEvent {
    pub(super) node: NodeName,
    /// When it arrived, which may be well before it is applied.
    pub(super) at: Now,
    pub(super) kind: NodeEventKind,
}

#[derive(Clone)]
pub(super) enum NodeEventKind {
    Connected(Connection, Box<Inventory>),
    Disconnected,
    /// The connection carried nothing for the whole of `NodeTimeout`.
    TimedOut,
    Report(Box<StepReport>),
    HookEnded {
        key: HookKey,
        failure: Option<String>,
    },
    HealthChecked {
        failure: Option<String>,
    },
    Enforces(Enforcement),
    ShuttingDown,
    UserLookedUp {
        uid: u32,
        outcome: LookupOutcome,
    },
}

/// What a node says about itself when it connects.
#[derive(Clone)]
pub(super) struct Inventory {
    pub boot: String,
    pub steps: Vec<StepKey>,
    pub reports: Vec<StepReport>,
    pub enforcement: Option<Enforcement>,
    /// Empty unless the store has been restored.
    pub summaries: Vec<StepSummary>,
}

/// An event says all that earlier ones with the same node and subject did.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
enum Subject {
    Connected,
    Disconnected,
    TimedOut,
    Step(StepKey),
    Hook(HookKey),
    Health,
    Enforcement,
    Shutdown,
    User(u32),
}

impl NodeEvent {
    pub(super) fn apply(&self, cluster: &mut Cluster, now: Now) {
        let (node, at) = (&self.node, self.at);
        match self.kind.clone() {
            NodeEventKind::Connected(_, inventory) => {
                let Inventory { boot, steps, reports, enforcement, summaries } = *inventory;
                cluster.node_enforces(node, enforcement);
                cluster.adopt_steps(node, &boot, &steps, &reports, summaries, at);
                cluster.node_connected(node, boot, &steps, reports, at);
            }
            NodeEventKind::UserLookedUp { uid, outcome } => {
                cluster.node_looked_up_user(node, uid, outcome, at)
            }
            NodeEventKind::ShuttingDown => cluster.node_shutting_down(node, now),
            NodeEventKind::Disconnected => cluster.node_disconnected(node, now),
            NodeEventKind::TimedOut => cluster.node_fell_silent(node, now),
            NodeEventKind::Report(report) => cluster.step_reported(node, *report, at),
            NodeEventKind::HookEnded { key, failure } => cluster.hook_ended(node, key, failure, at),
            NodeEventKind::HealthChecked { failure } => cluster.health_checked(node, failure, at),
            NodeEventKind::Enforces(mut enforcement) => {
                if let Some(hardware) = enforcement.hardware.take() {
                    cluster.hardware_found(node, hardware, at);
                }
                cluster.node_enforces(node, Some(enforcement));
            }
        }
    }

    /// The connection that this event reconciles, if it is an inventory.
    pub(super) fn reconciles(&self) -> Option<(NodeName, Connection)> {
        match self.kind {
            NodeEventKind::Connected(connection, _) => Some((self.node.clone(), connection)),
            _ => None,
        }
    }

    fn subject(&self) -> Subject {
        match &self.kind {
            NodeEventKind::Connected(..) => Subject::Connected,
            NodeEventKind::Disconnected => Subject::Disconnected,
            NodeEventKind::TimedOut => Subject::TimedOut,
            NodeEventKind::Report(report) => Subject::Step(report.step),
            NodeEventKind::HookEnded { key, .. } => Subject::Hook(*key),
            NodeEventKind::HealthChecked { .. } => Subject::Health,
            NodeEventKind::UserLookedUp { uid, .. } => Subject::User(*uid),
            NodeEventKind::Enforces(_) => Subject::Enforcement,
            NodeEventKind::ShuttingDown => Subject::Shutdown,
        }
    }
}

/// Keeps only each node's last event on each subject, which is all that a node that reconnected
/// would repeat. However long commits fail, what waits is then bounded by the number of nodes,
/// steps and hooks. The events that are left must be applied in one batch.
pub(super) fn drop_superseded(events: &mut VecDeque<NodeEvent>) {
    let mut seen = BTreeSet::new();
    for event in std::mem::take(events).into_iter().rev() {
        if seen.insert((event.node.clone(), event.subject())) {
            events.push_front(event);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::runtime::clock::system_time;

    #[test]
    fn of_a_nodes_endless_health_checks_and_disconnections_only_the_last_are_kept() {
        let event =
            |node: &str, kind| NodeEvent { node: node.parse().unwrap(), at: system_time(), kind };
        let check = |round: u32| NodeEventKind::HealthChecked { failure: Some(round.to_string()) };
        let mut events = VecDeque::from([event("n2", check(0))]);
        for round in 1..=100 {
            events.extend([event("n1", check(round)), event("n1", NodeEventKind::Disconnected)]);
        }

        drop_superseded(&mut events);
        let describe = |event: &NodeEvent| match &event.kind {
            NodeEventKind::HealthChecked { failure } => format!("{} {failure:?}", event.node),
            _ => format!("{} disconnected", event.node),
        };
        let left: Vec<String> = events.iter().map(describe).collect();
        assert_eq!(left, [r#"n2 Some("0")"#, r#"n1 Some("100")"#, "n1 disconnected"]);
    }
}
