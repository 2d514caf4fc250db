//! Each node's current connection.
//!
//! The API's tasks turn a node's frames into events here, and the committer sends its orders. A
//! link depends only on committed state, so a failed commit leaves every link as it is.

use std::collections::HashMap;
use std::path::PathBuf;
use std::sync::atomic::{AtomicU32, Ordering};
use std::sync::mpsc::Sender;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use crane_model::api::{ApiError, ErrorCode, TraceKind, TraceRecord};
use crane_model::node::{NodeName, NodeSettings};
use crane_model::step::StepKey;
use crane_model::wire::{
    Envelope, Frame, FrameKey, FromNode, StepAction, StepCommand, StepSummary, StoreEpoch, ToNode,
};
use crane_trace::Span;
use tokio::sync::mpsc::UnboundedSender;
use tokio::sync::watch;
use tracing::{info, warn};

use super::clock::Clock;
use super::message::Message;
use super::node_event::{Connection, Inventory, NodeEvent, NodeEventKind};
use super::payloads::{Contents, NodeFiles};
use super::snapshot::ClusterSnapshot;
use crate::core::Now;

/// Dropping it closes the connection.
type Outgoing = UnboundedSender<Result<Frame<ToNode>, ApiError>>;
type LinkTable = HashMap<NodeName, Link>;

pub struct Links {
    /// Events are sent under this lock, so none of a node's old connection follows one of its new.
    table: Mutex<LinkTable>,
    event_loop: Sender<Message>,
    snapshot: Arc<ClusterSnapshot>,
    settings: watch::Sender<NodeSettings>,
    next_connection: AtomicU32,
    epoch: StoreEpoch,
    clock: Clock,
}

struct Link {
    connection: Connection,
    outgoing: Outgoing,
    envelope: Envelope,
    state: LinkState,
    files: NodeFiles,
    /// What the node has sent ahead of its inventory.
    summaries: Vec<StepSummary>,
}

#[derive(Clone, Copy, PartialEq)]
enum LinkState {
    AwaitingInventory,
    /// The batch with the inventory is not yet on disk. Any order that is released until then was
    /// decided for an earlier connection, and is dropped. Reconciliation repeats those that matter.
    Reconciling,
    Ready,
}

impl Link {
    /// Returns the frame's key, unless the connection has closed.
    fn send(&mut self, body: ToNode) -> Option<FrameKey> {
        self.outgoing.send(Ok(self.envelope.next_frame(body))).ok().map(|()| self.envelope.key())
    }

    /// A launch follows any of its `contents` that it does not carry.
    fn send_order(
        &mut self,
        mut order: StepCommand,
        contents: Option<Contents>,
    ) -> Option<FrameKey> {
        if let (StepAction::Launch(launch), Some(contents)) = (&mut order.action, contents) {
            for chunk in self.files.attach(order.step, launch, &contents) {
                self.send(chunk);
            }
        }
        self.send(ToNode::Order(order))
    }

    fn configure(&mut self, settings: &NodeSettings, device_files: Vec<PathBuf>) {
        self.send(ToNode::Settings(Box::new(NodeSettings { device_files, ..settings.clone() })));
    }

    /// The event that a frame stands for, or `None` if the protocol does not allow the frame now.
    fn accept(&mut self, frame: Frame<FromNode>) -> Option<NodeEventKind> {
        let is_inventory = matches!(frame.body, FromNode::Inventory { .. });
        if frame.envelope.session != self.envelope.session
            || is_inventory != (self.state == LinkState::AwaitingInventory)
        {
            return None;
        }
        Some(match frame.body {
            FromNode::Inventory { boot, steps, reports, enforcement } => {
                self.state = LinkState::Reconciling;
                let capabilities = enforcement.as_ref().and_then(|it| it.capabilities);
                self.files.can_share = capabilities.is_some_and(|it| it.has("shared_files"));
                let summaries = std::mem::take(&mut self.summaries);
                let inventory = Inventory { boot, steps, reports, enforcement, summaries };
                NodeEventKind::Connected(self.connection, Box::new(inventory))
            }
            FromNode::Report(report) => NodeEventKind::Report(Box::new(report)),
            FromNode::HookEnded { key, failure } => NodeEventKind::HookEnded { key, failure },
            FromNode::HealthChecked { failure } => NodeEventKind::HealthChecked { failure },
            FromNode::Enforces(enforcement) => NodeEventKind::Enforces(enforcement),
            FromNode::ShuttingDown => NodeEventKind::ShuttingDown,
            FromNode::UserLookedUp { uid, outcome } => NodeEventKind::UserLookedUp { uid, outcome },
            _ => return None,
        })
    }
}

impl Links {
    pub(super) fn new(
        event_loop: Sender<Message>,
        snapshot: Arc<ClusterSnapshot>,
        settings: NodeSettings,
        epoch: StoreEpoch,
        clock: Clock,
    ) -> Self {
        let (table, next_connection) = Default::default();
        let settings = watch::Sender::new(settings);
        Self { table, event_loop, snapshot, settings, next_connection, epoch, clock }
    }

    /// The settings that nodes have been sent, which say how often to expect a heartbeat.
    pub(crate) fn settings(&self) -> watch::Receiver<NodeSettings> {
        self.settings.subscribe()
    }

    /// A new connection replaces the node's last, whose end may not have been noticed yet.
    pub fn open(&self, node: NodeName, outgoing: Outgoing) -> Connection {
        let connection = Connection(self.next_connection.fetch_add(1, Ordering::Relaxed));
        let mut table = self.table();
        let Some(device_files) = self.snapshot.device_files(&node) else {
            let why = format!("the controller has no node {node}");
            outgoing.send(Err(ApiError::new(ErrorCode::NotFound, why))).ok();
            return connection;
        };
        let StoreEpoch { store: identity, epoch } = self.epoch;
        // The epoch and the connection make it unique for one store, and the identity across stores.
        let session = identity.wrapping_add(epoch << 32 | u64::from(connection.0));
        let envelope = Envelope::new(epoch, session);
        let (state, summaries) = (LinkState::AwaitingInventory, Vec::new());
        let mut link =
            Link { connection, outgoing, envelope, state, files: NodeFiles::default(), summaries };
        link.send(ToNode::Welcome { store: identity, is_restored: self.snapshot.is_restored });
        link.configure(&self.settings.borrow(), device_files);
        self.emit(&node, NodeEventKind::Disconnected);
        table.insert(node, link);
        connection
    }

    pub fn receive(&self, node: &NodeName, connection: Connection, mut frame: Frame<FromNode>) {
        let mut table = self.table();
        let Some(link) = current(&mut table, node, connection) else { return };
        if let (FromNode::Summaries { summaries }, LinkState::AwaitingInventory) =
            (&mut frame.body, link.state)
        {
            link.summaries = std::mem::take(summaries);
            return;
        }
        let Some(event) = link.accept(frame) else {
            warn!(%node, "closing the connection of a node that sent an unexpected frame");
            return self.disconnect(&mut table, node);
        };
        if let NodeEventKind::Connected(_, inventory) = &event {
            info!(%node, steps = inventory.steps.len(), "connected");
        }
        self.emit(node, event);
    }

    pub fn close(&self, node: &NodeName, connection: Connection) {
        let mut table = self.table();
        if current(&mut table, node, connection).is_some() {
            self.disconnect(&mut table, node);
        }
    }

    /// Closes a connection that has carried nothing for the whole of `NodeTimeout`.
    pub fn time_out(&self, node: &NodeName, connection: Connection) {
        let mut table = self.table();
        if current(&mut table, node, connection).is_some() {
            self.disconnect(&mut table, node);
            self.emit(node, NodeEventKind::TimedOut);
        }
    }

    /// Sends new settings to every node, now and on each later connection.
    pub(super) fn configure(&self, settings: NodeSettings) {
        let mut table = self.table();
        for (node, link) in table.iter_mut() {
            link.configure(&settings, self.snapshot.device_files(node).unwrap_or_default());
        }
        self.settings.send_replace(settings);
    }

    /// Closes the links of nodes that have left the configuration.
    pub(super) fn close_unknown(&self) {
        let is_unknown = |node: &&NodeName| !self.snapshot.has_node(node);
        let unknown: Vec<NodeName> = self.table().keys().filter(is_unknown).cloned().collect();
        unknown.iter().for_each(|node| self.close_removed(node));
    }

    /// Closes the link of a host that was removed, or whose name another host has taken.
    pub(super) fn close_removed(&self, node: &NodeName) {
        let mut table = self.table();
        if table.remove(node).is_some() {
            info!(%node, "closing the connection of a node that was removed");
            self.emit(node, NodeEventKind::Disconnected);
        }
    }

    /// Lets orders go out on connections whose inventories are in a batch that is on disk.
    pub(super) fn mark_reconciled(&self, reconciled: Vec<(NodeName, Connection)>) {
        for (node, connection) in reconciled {
            if let Some(link) = current(&mut self.table(), &node, connection) {
                link.state = LinkState::Ready;
            }
        }
    }

    /// Sends an order that the core gave at `decided`, and logs its span if it left. For a launch
    /// that left, returns a trace record too.
    pub(super) fn send_order(
        &self,
        node: NodeName,
        order: StepCommand,
        contents: Option<Contents>,
        decided: Now,
    ) -> Option<TraceRecord> {
        let (key, took) = (order.step, (self.clock)().monotonic.saturating_sub(decided.monotonic));
        let job_name = match &order.action {
            StepAction::Launch(launch) => Some(launch.job.name.clone()),
            _ => None,
        };
        let (action, is_routine) = (order.action.name(), order.action == StepAction::Forget);
        let frame = ready(&mut self.table(), &node)?.send_order(order, contents);
        let frame = frame.filter(|_| !is_routine)?;
        let Some(job_name) = job_name else {
            Span::new("ctld.control", frame, key, &node).with("order", action).log();
            return None;
        };
        Span::new("ctld.dispatch", frame, key, &node).took(took).text("name", job_name).log();
        let kind = TraceKind::Dispatched { step: key.step, node, frame, took };
        Some(TraceRecord { job: key.job, run: key.run, at: decided.wall, kind })
    }

    pub(super) fn send_if_ready(&self, node: &NodeName, body: ToNode) {
        ready(&mut self.table(), node).and_then(|link| link.send(body));
    }

    /// Has nodes remove the shared files that only these finished steps used.
    pub(super) fn release_files(&self, finished: Vec<(NodeName, StepKey)>) {
        for (node, step) in finished {
            let mut table = self.table();
            let Some(link) = ready(&mut table, &node) else { continue };
            for frame in link.files.release(step) {
                link.send(frame);
            }
        }
    }

    fn disconnect(&self, table: &mut LinkTable, node: &NodeName) {
        info!(%node, "disconnected");
        table.remove(node);
        self.emit(node, NodeEventKind::Disconnected);
    }

    fn emit(&self, node: &NodeName, kind: NodeEventKind) {
        let event = NodeEvent { node: node.clone(), at: (self.clock)(), kind };
        self.event_loop.send(Message::Node(event)).ok();
    }

    fn table(&self) -> MutexGuard<'_, LinkTable> {
        self.table.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

/// The node's link, if orders may go out on it.
fn ready<'a>(table: &'a mut LinkTable, node: &NodeName) -> Option<&'a mut Link> {
    table.get_mut(node).filter(|link| link.state == LinkState::Ready)
}

/// The node's link, unless `connection` has been closed or replaced.
fn current<'a>(
    table: &'a mut LinkTable,
    node: &NodeName,
    connection: Connection,
) -> Option<&'a mut Link> {
    table.get_mut(node).filter(|link| link.connection == connection)
}

#[cfg(test)]
mod tests {
    use crane_model::job::{EndReason, JobId};
    use crane_model::step::{StepId, StepKey};

    use super::*;

    #[test]
    fn a_send_that_fails_has_no_key_and_not_the_last_frames() {
        let (outgoing, frames) = tokio::sync::mpsc::unbounded_channel();
        let (envelope, state) = (Envelope::new(1, 7), LinkState::Ready);
        let mut link = Link {
            connection: Connection(0),
            outgoing,
            envelope,
            state,
            files: NodeFiles::default(),
            summaries: Vec::new(),
        };
        let step = StepKey { job: JobId(1), run: 0, step: StepId::Batch };
        let end =
            || ToNode::Order(StepCommand { step, action: StepAction::End(EndReason::Cancelled) });
        assert_eq!(link.send(end()), Some(FrameKey { session: 7, sequence: 1 }));
        drop(frames);
        assert_eq!(link.send(end()), None);
    }
}
