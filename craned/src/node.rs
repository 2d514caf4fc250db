//! What craned's steps and hooks share. All of their events reach the reconciler through one queue,
//! in the order in which they were sent.

use crane_model::node::NodeName;
use crane_model::wire::FromNode;
use tokio::sync::Notify;
use tokio::sync::mpsc::UnboundedSender;

use crate::children::Children;
use crate::reconciler::Event;
use crate::spool::Spool;

pub(crate) struct Node {
    pub name: NodeName,
    pub spool: Spool,
    pub children: Children,
    /// Wakes the health check when a step could not be written to the spool.
    pub spool_failed: Notify,
    events: UnboundedSender<Event>,
}

impl Node {
    pub(crate) fn new(name: NodeName, spool: Spool, events: UnboundedSender<Event>) -> Self {
        Self { name, spool, children: Children::default(), spool_failed: Notify::new(), events }
    }

    pub(crate) fn send_event(&self, event: Event) {
        self.events.send(event).ok();
    }

    /// The message is dropped if the controller is not connected.
    pub(crate) fn tell_controller(&self, message: FromNode) {
        self.send_event(Event::ForController(message));
    }
}
