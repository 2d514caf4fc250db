//! Heartbeats from nodes and to them. They are handled here, so an idle cluster never wakes the
//! event loop.

use std::time::Duration;

use crane_model::api::ControllerAddresses;
use crane_model::node::{Address, NodeSettings};
use crane_model::wire::{Frame, FromNode};
use tokio::sync::watch::Receiver;
use tokio_stream::wrappers::IntervalStream;
use tokio_stream::{Stream, StreamExt};

const LEADER_HEARTBEAT_INTERVAL: Duration = Duration::from_secs(3);

/// The node has sent nothing for `NodeTimeout`.
pub(super) struct TimedOut;

/// The next frame that is not a heartbeat, or `None` when the connection has closed.
pub(super) async fn next_frame(
    settings: &Receiver<NodeSettings>,
    frames: &mut (impl Stream<Item = Frame<FromNode>> + Unpin),
) -> Result<Option<Frame<FromNode>>, TimedOut> {
    // This counts missed heartbeats and not elapsed time, so a controller that was itself paused
    // marks no node down. One more is allowed, as the node may have failed just before it was due.
    let (mut missed, mut settings) = (0, settings.clone());
    while missed <= NodeSettings::HEARTBEATS_PER_TIMEOUT {
        let interval = settings.borrow_and_update().heartbeat().unwrap_or(Duration::MAX);
        let received = tokio::select! {
            received = tokio::time::timeout(interval, frames.next()) => received,
            Ok(()) = settings.changed() => continue,
        };
        match received {
            Ok(Some(Frame { body: FromNode::Heartbeat, .. })) => missed = 0,
            Ok(frame) => return Ok(frame),
            Err(_) => missed += 1,
        }
    }
    Err(TimedOut)
}

/// Tells a node that this controller still leads. With no standby the node has no other controller
/// to try, so it is told only once.
pub(super) fn from_leader(addresses: Vec<Address>) -> impl Stream<Item = ControllerAddresses> {
    let count = if addresses.len() > 1 { usize::MAX } else { 1 };
    IntervalStream::new(tokio::time::interval(LEADER_HEARTBEAT_INTERVAL))
        .take(count)
        .map(move |_| ControllerAddresses { addresses: addresses.clone() })
        .chain(tokio_stream::pending())
}
