//! Nodes report their capabilities, and a job waits for a node that has those that it needs.

use crane_model::node::Capabilities;
use crane_model::wire::ToNode;

use crate::checks::{assert_says, assert_waits};
use crate::harness::{Cluster, connect_mock_node};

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
