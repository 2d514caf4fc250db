//! Passes a node's frames to the owner.

use std::sync::atomic::{AtomicU32, Ordering};

use crane_model::{Frame, FromNode, NodeName, PROTOCOL_VERSION, Refusal, ToNode};
use crane_protos::{Message, pb};
use tokio::sync::mpsc::unbounded_channel;
use tokio_stream::Stream;
use tokio_stream::wrappers::UnboundedReceiverStream;
use tonic::Streaming;
use tracing::warn;

use super::pulse::{Silence, listen};
use crate::runtime::{Connection, Handle, Request, now};

/// `certified` is the one node that the caller may be, if it is not free to be any.
pub(super) fn open(
    owner: Handle,
    connections: &AtomicU32,
    certified: Option<NodeName>,
    mut incoming: Streaming<pb::FromNodeFrame>,
) -> impl Stream<Item = Result<Frame<ToNode>, Refusal>> + use<> {
    let connection = Connection(connections.fetch_add(1, Ordering::Relaxed));
    let (outgoing, frames) = unbounded_channel();
    tokio::spawn(async move {
        let Some(Frame { envelope, body: FromNode::Register(node) }) = next(&mut incoming).await
        else {
            return;
        };
        if envelope.version != PROTOCOL_VERSION {
            let why = format!(
                "expected protocol version {PROTOCOL_VERSION}, received {}",
                envelope.version
            );
            outgoing.send(Err(Refusal::Invalid(why))).ok();
            return;
        }
        if let Some(certified) = certified.filter(|certified| *certified != node) {
            let why = format!("the certificate is {certified}'s, which cannot speak for {node}");
            outgoing.send(Err(Refusal::Forbidden(why))).ok();
            return;
        }
        owner.tell(Request::NodeOpened { node: node.clone(), connection, outgoing });
        loop {
            let frame = match listen(&owner.node_settings, &mut incoming).await {
                Ok(Some(frame)) => frame,
                Ok(None) => break,
                Err(Silence) => return owner.tell(Request::NodeSilent { node, connection }),
            };
            owner.tell(Request::NodeSaid {
                node: node.clone(),
                connection,
                frame: Box::new(frame),
                at: now(),
            });
        }
        owner.tell(Request::NodeClosed { node, connection });
    });
    UnboundedReceiverStream::new(frames)
}

pub(super) async fn next(incoming: &mut Streaming<pb::FromNodeFrame>) -> Option<Frame<FromNode>> {
    let form = incoming.message().await.ok()??;
    Frame::from_form(form).inspect_err(|error| warn!("closing a node's connection: {error}")).ok()
}
