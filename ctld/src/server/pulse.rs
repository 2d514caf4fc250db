//! Listens to a node for its heartbeats, which go no further: an idle cluster never wakes the owner.

use crane_model::{Frame, FromNode, NodeSettings};
use crane_protos::pb;
use tokio::sync::watch::Receiver;
use tonic::Streaming;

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
        let beat = settings.borrow_and_update().heartbeat().unwrap_or(std::time::Duration::MAX);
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
