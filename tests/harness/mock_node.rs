//! A node that connects, and only records what it is sent.

use std::sync::mpsc;

use crane_model::node::{Capabilities, Enforcement};
use crane_model::wire::{Envelope, Frame, FromNode, ToNode};
use crane_protos::ApiClient;

use super::Cluster;

/// Takes the place of n1's craned until another connects. The receiver gets each frame that is sent
/// to the node.
pub fn connect_mock_node(cluster: &Cluster, capabilities: Capabilities) -> mpsc::Receiver<ToNode> {
    let (socket, (sender, received)) = (cluster.dir().join("run/cranectld.sock"), mpsc::channel());
    let serve = async move {
        let mut client = ApiClient::connect(&socket).await.unwrap();
        let (frames, outgoing) = tokio::sync::mpsc::unbounded_channel();
        frames
            .send(Envelope::new(0, 0).next_frame(FromNode::Register("n1".parse().unwrap())))
            .unwrap();
        let outgoing = tokio_stream::wrappers::UnboundedReceiverStream::new(outgoing);
        let mut incoming = client.link(outgoing).await.unwrap();
        while let Ok(Some(Frame { mut envelope, body })) = incoming.next().await {
            if let ToNode::Welcome { .. } = body {
                let boot = std::fs::read_to_string("/proc/sys/kernel/random/boot_id").unwrap();
                let enforcement =
                    Enforcement { capabilities: Some(capabilities), ..Enforcement::default() };
                let inventory = FromNode::Inventory {
                    boot: boot.trim().to_owned(),
                    steps: Vec::new(),
                    reports: Vec::new(),
                    enforcement: Some(enforcement),
                };
                frames.send(envelope.next_frame(inventory)).unwrap();
            }
            sender.send(body).ok();
        }
    };
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap();
    std::thread::spawn(move || runtime.block_on(serve));
    received
}
