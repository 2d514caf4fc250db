//! Skipping the jobs that are known to be blocked changes no decision.

use crane_ctld::testing::core::SimCluster;
use crane_model::api::{
    Change, ChangeRequest, LimitChange, NodeChange, NodeUpdate, ReservationRequest,
};
use crane_model::job::{JobId, TimeLimit, User};
use crane_model::resources::License;
use proptest::prelude::*;

use crate::workloads::*;

#[derive(Clone, Debug)]
enum Event {
    Submit(Box<Submission>),
    Node(u32, NodeChange),
    /// Of the nodes up to this one, in so many seconds, and for so long.
    Maintenance(u32, u64, Option<u32>),
    Change(u64, Change),
}

fn event() -> impl Strategy<Value = Event> {
    let submission = (varied_submission(), prop::option::weighted(0.3, 1..=LICENSES));
    let submission = submission.prop_map(|(mut submission, seats)| {
        if let Some(count) = seats {
            submission.spec.licences = vec![License { name: "seat".to_owned(), count }];
        }
        Event::Submit(Box::new(Submission { gap: submission.gap / 4, ..submission }))
    });
    let states = prop::sample::select(vec![NodeChange::Drain, NodeChange::Resume]);
    let changes = prop::sample::select(vec![
        Change::Cancel { graceful: false },
        Change::Limit(LimitChange::Set(TimeLimit::Seconds(5))),
    ]);
    prop_oneof![
        20 => submission,
        3 => (1..=NODES, states).prop_map(|(node, change)| Event::Node(node, change)),
        1 => (1..=NODES, 0..200_u64, prop::option::weighted(0.8, 1..300_u32))
            .prop_map(|(nodes, start, length)| Event::Maintenance(nodes, start, length)),
        2 => (1..40_u64, changes).prop_map(|(job, change)| Event::Change(job, change)),
    ]
}

/// Some of the events are refused.
fn apply(sim: &mut SimCluster, event: &Event, check: &mut impl FnMut(&SimCluster)) {
    let (admin, now) = (User { uid: 0, gid: 0 }.into(), sim.now());
    match *event {
        Event::Submit(ref submission) => arrive(sim, submission, check),
        Event::Node(number, change) => {
            let nodes = format!("n{number}").parse().unwrap();
            let update = NodeUpdate { nodes, change, reason: "why".to_owned() };
            sim.cluster.update_nodes(admin, update, now).ok();
        }
        Event::Maintenance(nodes, start, length) => {
            let request = ReservationRequest {
                start: Some(now.wall + seconds(start)),
                duration: Some(length.map_or(TimeLimit::Unlimited, TimeLimit::Seconds)),
                nodes: format!("n[1-{nodes}]").parse().unwrap(),
                maintenance: Some(true),
                ..ReservationRequest::default()
            };
            sim.cluster.reserve_nodes(admin, request, now).unwrap();
        }
        Event::Change(job, change) => {
            let request = ChangeRequest { job: JobId(job), change, force: false, key: None };
            sim.cluster.change(admin, &request, now).ok();
        }
    }
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 25, ..seeded() })]

    #[test]
    fn every_job_starts_and_is_planned_as_if_each_pass_tried_them_all(
        events in prop::collection::vec(event(), 30..60),
        depth in prop::sample::select(vec![1, 2, 4]),
        starvation in prop::sample::select(vec!["20s", "100s", "3d"]),
        limit in prop::sample::select(vec![2, 100]),
        preempts in any::<bool>(),
    ) {
        let tiers = if preempts { TIERS.to_owned() } else { TIERS.replace("requeue", "off") };
        let settings = format!("BackfillDepth: {depth}\nStarvationAge: {starvation}\nMaxJobsPerUser: {limit}\n{tiers}");
        let [skipping, trying] = [0, usize::MAX].map(|always_tried| {
            let (mut sim, mut plans) = (cluster_with(&settings), Vec::new());
            sim.cluster.set_always_tried(always_tried);
            let mut note_plan = |sim: &SimCluster| plans.push(planned_starts(sim));
            events.iter().for_each(|event| apply(&mut sim, event, &mut note_plan));
            play(&mut sim, &[], note_plan);
            (plans, sim.ended)
        });
        prop_assert_eq!(skipping.0, trying.0);
        prop_assert_eq!(skipping.1, trying.1);
    }
}
