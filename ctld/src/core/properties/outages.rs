//! The same workloads, while nodes are drained, set down, cut off and rebooted.

use std::collections::BTreeSet;

use crane_model::{HostList, NodeChange, NodeName, NodeUpdate, OutageKind, User};

use super::*;

#[derive(Clone, Copy, Debug)]
enum Mishap {
    Admin(NodeChange),
    Disconnect,
    Return,
    Reboot,
}

fn mishap() -> impl Strategy<Value = Option<(u32, Mishap)>> {
    let admin = [NodeChange::Drain, NodeChange::Down, NodeChange::Resume].map(Mishap::Admin);
    let all = [&admin[..], &[Mishap::Disconnect, Mishap::Return, Mishap::Reboot]].concat();
    prop::option::of((1..=NODES, prop::sample::select(all)))
}

fn befall(rig: &mut SimCluster, node: u32, mishap: Mishap) {
    let (name, now): (NodeName, _) = (format!("n{node}").parse().unwrap(), rig.now());
    let cluster = &mut rig.cluster;
    let id = cluster.nodes.id(&name).unwrap();
    let last_boot = cluster.nodes[id].status.record.last_boot.clone().unwrap();
    match mishap {
        Mishap::Admin(change) => {
            let update = NodeUpdate { nodes: HostList(vec![name]), change, reason: "why".into() };
            cluster.update_nodes(User { uid: 0, gid: 0 }.into(), update, now).unwrap();
        }
        Mishap::Disconnect => cluster.node_disconnected(&name, now),
        Mishap::Return => {
            let jobs = cluster.jobs_on(id).into_iter();
            let held: Vec<_> = jobs.flat_map(|job| cluster.launched_on(&name, job)).collect();
            cluster.node_connected(&name, last_boot, &held, Vec::new(), now);
        }
        Mishap::Reboot => cluster.node_connected(&name, last_boot + "+", &[], Vec::new(), now),
    }
}

/// `seen` is the runs that have started so far.
fn check(rig: &SimCluster, seen: &mut BTreeSet<(JobId, u32)>) {
    let cluster = &rig.cluster;
    for job in running(rig) {
        let is_new = seen.insert((job.id, job.restarts));
        for share in job.shares() {
            let status = &cluster.nodes[cluster.nodes.id(&share.node).unwrap()].status;
            assert!(!is_new || status.takes_work(), "job {} started on {status:?}", job.id);
            assert!(!status.outage().is_some_and(OutageKind::is_down), "job {} stays", job.id);
        }
    }
    let in_service =
        cluster.nodes.ids().filter(|id| cluster.nodes[*id].status.takes_work()).count();
    for planned in cluster.findings.starts.keys().filter_map(|id| cluster.queued(*id)) {
        assert!(planned.spec.shape.nodes.unwrap_or(1) as usize <= in_service);
    }
}

proptest! {
    #![proptest_config(seeded())]

    #[test]
    fn nodes_out_of_service_get_no_work_and_no_job_is_lost(
        workload in prop::collection::vec((unruly_submission(), mishap()), 1..30),
    ) {
        let (mut rig, mut seen) = (rig(&format!("NodeTimeout: 40\n{TIERS}")), BTreeSet::new());
        for (submission, mishap) in &workload {
            arrive(&mut rig, submission, &mut |rig| check(rig, &mut seen));
            mishap.iter().for_each(|(node, mishap)| befall(&mut rig, *node, *mishap));
        }
        play(&mut rig, &[], |rig| check(rig, &mut seen));
        for node in 1..=NODES {
            befall(&mut rig, node, Mishap::Return);
            befall(&mut rig, node, Mishap::Admin(NodeChange::Resume));
        }
        play(&mut rig, &[], |rig| check(rig, &mut seen));
        prop_assert!(rig.cluster.jobs.is_empty());
        prop_assert!(rig.ended.iter().all(|job| job.state() != JobState::NodeFail));
    }
}

/// Two nodes, of which the second has no step.
fn with_wide_job() -> SimCluster {
    let mut rig = rig("NodeTimeout: 40");
    rig.submit(1, spec(2, 1, Limit::Unlimited), seconds(1000)).unwrap();
    rig.settle();
    rig
}

#[test]
fn a_reboot_fails_a_job_that_had_no_step_there() {
    let mut rig = with_wide_job();
    befall(&mut rig, 2, Mishap::Reboot);
    rig.settle();
    assert_eq!(rig.ended[0].outcome().unwrap().verdict.detail, "n2 rebooted");
    assert_eq!(running(&rig).next().unwrap().restarts, 1);
}

#[test]
fn only_an_absence_of_the_whole_timeout_ends_a_job() {
    let mut rig = with_wide_job();
    for (at, mishap) in [(0, Mishap::Disconnect), (39, Mishap::Return), (50, Mishap::Disconnect)] {
        run_until(&mut rig, seconds(at), &mut |_| {});
        rig.advance(seconds(at));
        befall(&mut rig, 2, mishap);
    }
    play(&mut rig, &[], |_| {});
    assert_eq!(rig.ended[0].outcome().unwrap().at.as_second(), 90);
}
