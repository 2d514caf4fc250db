//! Nodes report their capabilities, and a job waits for a node that has those that it needs.

use std::sync::mpsc;

use crane_model::node::{Capabilities, Enforcement};
use crane_model::wire::{Envelope, Frame, FromNode, ToNode};
use crane_protos::ApiClient;

use crate::checks::{assert_says, assert_waits, block_on};
use crate::harness::Cluster;

/// Takes the place of n1's craned until another connects. The receiver gets each frame that is sent
/// to the node.
fn connect_mock_node(cluster: &Cluster, capabilities: Capabilities) -> mpsc::Receiver<ToNode> {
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
    std::thread::spawn(move || block_on(serve));
    received
}

#[test]
fn a_job_waits_until_its_node_is_upgraded_and_the_commands_say_what_is_missing() {
    let cluster = Cluster::start();
    let shown = cluster.run("ccontrol show node n1");
    assert!(!shown.contains("Capabilities"), "{shown}");

    cluster.kill("craned-n1");
    let missing = Capabilities::from_names(&["terminal", "warnings"]);
    let to_mock = connect_mock_node(&cluster, Capabilities::ALL.without(missing));
    crate::harness::wait_until("the mock node to connect", || {
        cluster.run("ccontrol show node n1").contains("MissingCapabilities=terminal,warnings")
    });
    let job = cluster.submit("--time=2h --signal=B:USR1", "echo ran");
    assert_waits(&job, "MissingCapability");
    let why = cluster.run(format!("crane why {job}"));
    assert_says(&why, &["is waiting for nodes that have the capabilities", "n1: no warnings"]);

    cluster.up();
    assert_eq!(job.result(), "COMPLETED 0:0");
    assert!(!to_mock.iter().any(|frame| matches!(frame, ToNode::Order(_))));
    assert_eq!(cluster.run("ccontrol show node n1"), shown);
}
