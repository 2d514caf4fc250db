//! Heartbeats, from nodes and to them. They go no further: an idle cluster never wakes the owner.

use std::time::Duration;

use crane_model::{Address, Controllers, Frame, FromNode, NodeSettings};
use crane_protos::pb;
use tokio::sync::watch::Receiver;
use tokio_stream::wrappers::IntervalStream;
use tokio_stream::{Stream, StreamExt};
use tonic::Streaming;

const LEADERS_BEAT: Duration = Duration::from_secs(3);

pub(super) struct Silence;

/// The next frame that is not a heartbeat, or `None` when the connection has closed.
pub(super) async fn listen(
    settings: &Receiver<NodeSettings>,
    frames: &mut Streaming<pb::FromNodeFrame>,
) -> Result<Option<Frame<FromNode>>, Silence> {
    // Missed beats are counted, instead of time, so a controller that was itself stopped blames no
    // node. The node may have lived for almost one beat after its last.
    let (mut missed, mut settings) = (0, settings.clone());
    while missed <= NodeSettings::BEATS {
        let beat = settings.borrow_and_update().heartbeat().unwrap_or(Duration::MAX);
        let heard = tokio::select! {
            heard = tokio::time::timeout(beat, super::link::next(frames)) => heard,
            Ok(()) = settings.changed() => continue,
        };
        match heard {
            Ok(Some(Frame { body: FromNode::Heartbeat, .. })) => missed = 0,
            Ok(frame) => return Ok(frame),
            Err(_) => missed += 1,
        }
    }
    Err(Silence)
}

/// With no standby there is nowhere else to go, so one beat is enough.
pub(super) fn beat(addresses: Vec<Address>) -> impl Stream<Item = Controllers> {
    let beats = if addresses.len() > 1 { usize::MAX } else { 1 };
    IntervalStream::new(tokio::time::interval(LEADERS_BEAT))
        .take(beats)
        .map(move |_| Controllers { addresses: addresses.clone() })
        .chain(tokio_stream::pending())
}
