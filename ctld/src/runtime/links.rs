//! Each node's current connection, and the envelopes of the frames on it.

use std::collections::HashMap;
use std::path::PathBuf;

use crane_model::api::{ApiError, ErrorCode};
use crane_model::{
    Action, Envelope, Frame, FrameKey, FromNode, Member, NodeName, NodeSettings, Order, ToNode,
    TraceKind, TraceRecord,
};
use crane_process::monotonic;
use crane_trace::Span;
use tokio::sync::mpsc::UnboundedSender;
use tokio::sync::watch;
use tracing::{info, warn};

use super::Clock;
use crate::core::{Cluster, Dispatch, Now};
use crate::store::{Store, StoreEpoch};

/// Counts the connections that this controller has accepted.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Connection(pub u32);

/// Dropping it closes the connection.
pub(crate) type Outgoing = UnboundedSender<Result<Frame<ToNode>, ApiError>>;

pub(super) struct Links {
    tenure: StoreEpoch,
    clock: Clock,
    links: HashMap<NodeName, Link>,
    /// The server's tasks watch it, for the timeout.
    settings: watch::Sender<NodeSettings>,
}

struct Link {
    connection: Connection,
    outgoing: Outgoing,
    envelope: Envelope,
    /// The node's inventory has been compared, so orders may go.
    compared: bool,
}

impl Link {
    /// Returns the frame's key, unless the connection has closed.
    fn send(&mut self, body: ToNode) -> Option<FrameKey> {
        self.outgoing.send(Ok(self.envelope.seal(body))).ok().map(|()| self.envelope.key())
    }

    fn configure(&mut self, settings: &NodeSettings, device_files: Vec<PathBuf>) {
        self.send(ToNode::Settings(Box::new(NodeSettings { device_files, ..settings.clone() })));
    }

    /// Sends it, and logs its span if the connection took it. A launch has a trace record too.
    fn order(&mut self, node: NodeName, order: Order, decided: Now) -> Option<TraceRecord> {
        let (key, took) = (order.step, monotonic().saturating_sub(decided.monotonic));
        let job_name = if let Action::Launch(launch) = &order.action {
            Some(launch.job.name.clone())
        } else {
            None
        };
        let (action, is_routine) = (order.action.name(), order.action == Action::Forget);
        let frame = self.send(ToNode::Order(order)).filter(|_| !is_routine)?;
        let Some(job_name) = job_name else {
            Span::new("ctld.control", frame, key, &node).with("order", action).log();
            return None;
        };
        Span::new("ctld.dispatch", frame, key, &node).took(took).text("name", job_name).log();
        let kind = TraceKind::Dispatched { step: key.step, node, frame, took };
        Some(TraceRecord { job: key.job, run: key.run, at: decided.wall, kind })
    }
}

impl Links {
    pub(super) fn new(
        tenure: StoreEpoch,
        settings: watch::Sender<NodeSettings>,
        clock: Clock,
    ) -> Self {
        Self { tenure, clock, links: HashMap::new(), settings }
    }

    /// Sends new settings to every node, now and on each later connection.
    pub(super) fn configure(&mut self, cluster: &Cluster, settings: NodeSettings) {
        for (node, link) in &mut self.links {
            link.configure(&settings, cluster.device_files(node));
        }
        self.settings.send_replace(settings);
    }

    /// A new connection replaces the node's last, which may not know yet that it is dead.
    pub(super) fn open(
        &mut self,
        cluster: &mut Cluster,
        node: NodeName,
        connection: Connection,
        outgoing: Outgoing,
    ) {
        if !cluster.knows(&node) {
            outgoing
                .send(Err(ApiError::new(
                    ErrorCode::NotFound,
                    format!("the controller has no node {node}"),
                )))
                .ok();
            return;
        }
        cluster.node_disconnected(&node, (self.clock)());
        let StoreEpoch { identity, epoch } = self.tenure;
        // No two of one store's are alike, and the identity sets them apart from other stores'.
        let session = identity.wrapping_add(epoch << 32 | u64::from(connection.0));
        let envelope = Envelope::opening(epoch, session);
        let mut link = Link { connection, outgoing, envelope, compared: false };
        link.send(ToNode::Welcome { store: identity });
        link.configure(&self.settings.borrow(), cluster.device_files(&node));
        self.links.insert(node, link);
    }

    pub(super) fn hear(
        &mut self,
        cluster: &mut Cluster,
        node: &NodeName,
        connection: Connection,
        frame: Frame<FromNode>,
        at: Now,
    ) {
        let Some(link) = self.links.get_mut(node).filter(|link| link.connection == connection)
        else {
            return;
        };
        let in_session = frame.envelope.session == link.envelope.session;
        match frame.body {
            FromNode::Inventory { boot, steps, reports, enforcement }
                if in_session && !link.compared =>
            {
                info!(%node, steps = steps.len(), "connected");
                link.compared = true;
                cluster.node_enforces(node, enforcement);
                cluster.node_connected(node, boot, &steps, reports, at);
            }
            FromNode::Report(report) if in_session && link.compared => {
                cluster.step_reported(node, report, at)
            }
            FromNode::HookEnded { key, failure } if in_session && link.compared => {
                cluster.hook_ended(node, key, failure, at)
            }
            FromNode::HealthChecked { failure } if in_session && link.compared => {
                cluster.health_checked(node, failure, at)
            }
            FromNode::Enforces(enforcement) if in_session && link.compared => {
                cluster.node_enforces(node, Some(enforcement))
            }
            _ => {
                warn!(%node, "it sent a frame out of turn");
                self.close(cluster, node, connection);
            }
        }
    }

    pub(super) fn close(&mut self, cluster: &mut Cluster, node: &NodeName, connection: Connection) {
        if self.links.get(node).is_some_and(|link| link.connection == connection) {
            info!(%node, "disconnected");
            self.links.remove(node);
            cluster.node_disconnected(node, (self.clock)());
        }
    }

    /// Closes a connection that has been silent for too long.
    pub(super) fn give_up(
        &mut self,
        cluster: &mut Cluster,
        node: &NodeName,
        connection: Connection,
    ) {
        if self.links.get(node).is_some_and(|link| link.connection == connection) {
            self.close(cluster, node, connection);
            cluster.node_fell_silent(node, (self.clock)());
        }
    }

    pub(super) fn send_hook_orders(&mut self, orders: Vec<(NodeName, ToNode)>) {
        for (node, order) in orders {
            if let Some(link) = self.links.get_mut(&node).filter(|link| link.compared) {
                link.send(order);
            }
        }
    }

    /// Closes the links of hosts that have left the cluster, or whose name another has taken.
    pub(super) fn expel(&mut self, cluster: &mut Cluster, changed: &[(NodeName, Option<Member>)]) {
        let gone =
            |node: &NodeName| !cluster.knows(node) || changed.iter().any(|(name, _)| name == node);
        let expelled: Vec<_> = self.links.extract_if(|node, _| gone(node)).collect();
        for (node, _) in expelled {
            info!(%node, "expelled");
            cluster.node_disconnected(&node, (self.clock)());
        }
    }

    pub(super) fn close_all(&mut self) {
        self.links.clear();
    }

    /// Sends orders that the core gave at `decided`. Returns a record of each launch that left.
    pub(super) fn send(
        &mut self,
        orders: Vec<Dispatch>,
        store: &mut dyn Store,
        decided: Now,
    ) -> anyhow::Result<Vec<TraceRecord>> {
        let mut launches = Vec::new();
        for Dispatch { node, mut order, payload } in orders {
            let Some(link) = self.links.get_mut(&node).filter(|link| link.compared) else {
                continue;
            };
            if let (Action::Launch(launch), Some(payload)) = (&mut order.action, payload) {
                launch.payload = store.payload(payload)?;
                launch.delay((self.clock)().monotonic.saturating_sub(decided.monotonic));
            }
            launches.extend(link.order(node, order, decided));
        }
        Ok(launches)
    }
}

#[cfg(test)]
mod tests {
    use crane_model::{Cause, JobId, StepId, StepKey};

    use super::*;

    #[test]
    fn a_send_that_fails_has_no_key_and_not_the_last_frames() {
        let (outgoing, frames) = tokio::sync::mpsc::unbounded_channel();
        let envelope = Envelope::opening(1, 7);
        let mut link = Link { connection: Connection(0), outgoing, envelope, compared: true };
        let step = StepKey { job: JobId(1), run: 0, step: StepId::Batch };
        let end = || ToNode::Order(Order { step, action: Action::End(Cause::Cancelled) });
        assert_eq!(link.send(end()), Some(FrameKey { session: 7, sequence: 1 }));
        drop(frames);
        assert_eq!(link.send(end()), None);
    }
}
