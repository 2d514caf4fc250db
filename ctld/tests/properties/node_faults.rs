//! Random workloads, while nodes are drained, set down, disconnected and rebooted.

use std::collections::{BTreeMap, BTreeSet};

use crane_ctld::testing::core::SimCluster;
use crane_model::api::{NodeChange, NodeReport, NodeUpdate};
use crane_model::job::{JobId, JobState, TimeLimit, User};
use crane_model::node::NodeName;
use crane_model::text::HostList;
use proptest::prelude::*;

use crate::workloads::*;

#[derive(Clone, Copy, Debug)]
enum Fault {
    Admin(NodeChange),
    Disconnect,
    Return,
    Reboot,
}

fn fault() -> impl Strategy<Value = Option<(u32, Fault)>> {
    let admin = [NodeChange::Drain, NodeChange::Down, NodeChange::Resume].map(Fault::Admin);
    let all = [&admin[..], &[Fault::Disconnect, Fault::Return, Fault::Reboot]].concat();
    prop::option::of((1..=NODES, prop::sample::select(all)))
}

/// How many times each node has rebooted.
type Boots = BTreeMap<u32, usize>;

fn inject(sim: &mut SimCluster, boots: &mut Boots, node: u32, fault: Fault) {
    let (name, now): (NodeName, _) = (format!("n{node}").parse().unwrap(), sim.now());
    let reboots = boots.entry(node).or_default();
    *reboots += usize::from(matches!(fault, Fault::Reboot));
    let (cluster, boot) = (&mut sim.cluster, format!("boot{}", "+".repeat(*reboots)));
    match fault {
        Fault::Admin(change) => {
            let update = NodeUpdate { nodes: HostList(vec![name]), change, reason: "why".into() };
            cluster.update_nodes(User { uid: 0, gid: 0 }.into(), update, now).unwrap();
        }
        Fault::Disconnect => cluster.node_disconnected(&name, now),
        Fault::Return => {
            let steps = cluster.unfinished().flat_map(|job| cluster.steps(job.id));
            let launched = steps.filter(|step| {
                step.parts.iter().any(|part| part.share.node == name && part.boot.is_some())
            });
            let held: Vec<_> = launched.map(|step| step.key).collect();
            cluster.node_connected(&name, boot, &held, Vec::new(), now);
        }
        Fault::Reboot => cluster.node_connected(&name, boot, &[], Vec::new(), now),
    }
}

/// `seen` is the runs that have started so far.
fn check(sim: &SimCluster, seen: &mut BTreeSet<(JobId, u32)>) {
    let nodes = sim.cluster.report(sim.now().wall).nodes;
    let in_service = |node: &&NodeReport| node.connected && node.outage.is_none() && !node.clearing;
    for job in running(sim) {
        let is_new = seen.insert((job.id, job.restarts));
        for node in nodes.iter().filter(|node| job.nodes().0.contains(&node.name)) {
            assert!(!is_new || in_service(&node), "job {} started on {node:?}", job.id);
            assert!(
                !node.outage.as_ref().is_some_and(|it| it.kind.is_down()),
                "job {} stays",
                job.id
            );
        }
    }
    let (planned, in_service) = (planned_starts(sim), nodes.iter().filter(in_service).count());
    for job in sim.cluster.unfinished().filter(|job| planned.contains_key(&job.id)) {
        assert!(job.spec.shape.nodes.unwrap_or(1) as usize <= in_service);
    }
}

proptest! {
    #![proptest_config(seeded())]

    #[test]
    fn nodes_out_of_service_get_no_work_and_no_job_is_lost(
        workload in prop::collection::vec((varied_submission(), fault()), 1..30),
    ) {
        let (mut sim, mut seen) = (cluster_with(&format!("NodeTimeout: 40\n{TIERS}")), BTreeSet::new());
        let mut boots = Boots::new();
        for (submission, fault) in &workload {
            arrive(&mut sim, submission, &mut |sim| check(sim, &mut seen));
            fault.iter().for_each(|(node, fault)| inject(&mut sim, &mut boots, *node, *fault));
        }
        play(&mut sim, &[], |sim| check(sim, &mut seen));
        for node in 1..=NODES {
            inject(&mut sim, &mut boots, node, Fault::Return);
            inject(&mut sim, &mut boots, node, Fault::Admin(NodeChange::Resume));
        }
        play(&mut sim, &[], |sim| check(sim, &mut seen));
        prop_assert!(sim.cluster.unfinished().next().is_none());
        prop_assert!(sim.ended.iter().all(|job| job.state() != JobState::NodeFail));
    }
}

/// Two nodes, of which the second has no step.
fn with_wide_job() -> SimCluster {
    let mut sim = cluster_with("NodeTimeout: 40");
    sim.submit(1, spec(2, 1, TimeLimit::Unlimited), seconds(1000)).unwrap();
    sim.settle();
    sim
}

#[test]
fn a_reboot_fails_a_job_that_had_no_step_there() {
    let (mut sim, mut boots) = (with_wide_job(), Boots::new());
    inject(&mut sim, &mut boots, 2, Fault::Reboot);
    sim.settle();
    assert_eq!(sim.ended[0].outcome().unwrap().verdict.detail, "n2 rebooted");
    assert_eq!(running(&sim)[0].restarts, 1);
}

#[test]
fn only_an_absence_of_the_whole_timeout_ends_a_job() {
    let (mut sim, mut boots) = (with_wide_job(), Boots::new());
    for (at, fault) in [(0, Fault::Disconnect), (39, Fault::Return), (50, Fault::Disconnect)] {
        run_until(&mut sim, seconds(at), &mut |_| {});
        sim.advance(seconds(at));
        inject(&mut sim, &mut boots, 2, fault);
    }
    play(&mut sim, &[], |_| {});
    assert_eq!(sim.ended[0].outcome().unwrap().at.as_second(), 90);
}
