//! The launches of a step cost bytes in proportion to its nodes, and tell each node all that it needs.

use std::time::Duration;

use crane_ctld::testing::core::SimCluster;
use crane_model::config::Config;
use crane_model::job::JobSpec;
use crane_model::node::{Capabilities, Enforcement};
use crane_model::resources::{GresRequest, NodeAllocation, TaskGeometry};
use crane_model::step::Io;
use crane_model::wire::{StepAction, StepLaunch};
use crane_protos::Message;

/// The launches of a crun on every node, with a GPU on each and with one more task on some.
fn launches(nodes: u32, capabilities: Capabilities) -> Vec<StepLaunch> {
    let text = format!(
        "Nodes: {{name: 'n[0001-{nodes:04}]', cpu: 4, memory: 8G, gres: {{name: gpu, count: 2}}}}"
    );
    let config = Config::parse(&text, "/config.yaml".as_ref()).unwrap();
    let mut sim = SimCluster::new(config.clone());
    for node in &config.nodes {
        let enforcement = Enforcement { capabilities: Some(capabilities), ..Default::default() };
        sim.cluster.node_enforces(&node.name, Some(enforcement));
    }
    let shape = TaskGeometry { nodes: Some(nodes), tasks: Some(nodes + 3), ..Default::default() };
    let mut spec = JobSpec { shape, ..JobSpec::default() };
    (spec.program.io, spec.gres.per_node) =
        (Io::Crun(1), GresRequest::parse_gres("gpu:1").unwrap());
    sim.submit(0, spec, Duration::MAX).unwrap();

    let mut launches = Vec::new();
    sim.settle_with(|effects| {
        for dispatch in &effects.orders {
            if let StepAction::Launch(launch) = &dispatch.order.action {
                launches.push(StepLaunch::from_bytes(&launch.to_bytes()).unwrap());
            }
        }
    });
    assert_eq!(launches.len(), nodes as usize);
    launches
}

#[test]
fn ten_times_the_nodes_take_ten_times_the_bytes() {
    let [few, many] = [50, 500].map(|nodes| {
        launches(nodes, Capabilities::ALL).iter().map(|it| it.to_bytes().len()).sum::<usize>()
    });
    println!("{few} bytes for 50 nodes, and {many} for 500");
    assert!(many < few * 11);
}

#[test]
fn a_node_learns_what_a_node_of_the_first_release_is_sent_in_full() {
    let sizes = |list: &[NodeAllocation]| {
        Vec::from_iter(list.iter().map(|it| (it.node.clone(), it.tasks, it.resources.cpus)))
    };
    let (compact, full) = (launches(8, Capabilities::ALL), launches(8, Capabilities::IMPLIED));
    for (index, (mut compact, full)) in compact.into_iter().zip(full).enumerate() {
        assert_eq!(
            (full.node_lists.as_ref(), full.layout.len(), compact.layout.len()),
            (None, 8, if index == 0 { 8 } else { 1 })
        );
        compact.expand_node_lists().unwrap();
        for (compact, full) in
            [(&compact.layout, &full.layout), (&compact.job.shares, &full.job.shares)]
        {
            assert_eq!((sizes(compact), &compact[index]), (sizes(full), &full[index]));
        }
        assert_eq!([compact.job_gpus(), full.job_gpus()], [8, 8]);
    }
}
