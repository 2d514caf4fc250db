//! Seeded property tests of the scheduler.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use crane_ctld::testing::core::SimCluster;
use crane_model::job::{JobId, JobSpec, JobState, TimeLimit};
use crane_model::resources::{GPU, Memory, NodeAllocation, Resources};
use jiff::Timestamp;
use proptest::prelude::*;

use crate::workloads::*;

/// Keeps four small jobs of a higher priority waiting at all times, and returns how long the wide
/// job waited, if it started within `bound`.
fn wait_under_stream(
    settings: &str,
    wide: JobSpec,
    stream: &[(u32, TimeLimit, u64)],
    bound: Duration,
) -> Option<Duration> {
    let (mut sim, mut stream) = (cluster_with(settings), stream.iter().cycle());
    let mut top_up = |sim: &mut SimCluster| {
        sim.settle();
        while sim.cluster.unfinished().count() - running(sim).len() < 5 {
            let (cpus, limit, work) = stream.next().unwrap();
            sim.submit(1, spec(1, *cpus, *limit), seconds(*work)).unwrap();
            sim.settle();
        }
    };
    top_up(&mut sim);
    let wide = sim.submit(2, JobSpec { nice: 1_000_000, ..wide }, seconds(10)).unwrap();
    while sim.clock <= bound {
        top_up(&mut sim);
        if running(&sim).iter().any(|job| job.id == wide) {
            return Some(sim.clock);
        }
        sim.advance(sim.next_event().unwrap());
    }
    None
}

proptest! {
    #![proptest_config(seeded())]

    #[test]
    fn nothing_is_allocated_twice(workload in prop::collection::vec(varied_submission(), 1..30)) {
        play(&mut cluster_with(TIERS), &workload, |sim| {
            let running = running(sim);
            let mut used: BTreeMap<&str, Resources> = BTreeMap::new();
            for share in running.iter().flat_map(|job| job.allocations()) {
                *used.entry(share.node.as_str()).or_default() += share.resources;
            }
            assert!(used.values().all(|used| used.cpus <= CPUS && used.memory <= Memory(4096)), "{used:?}");
            assert!(running.iter().flat_map(|job| &job.spec.licences).map(|licence| licence.count).sum::<u32>() <= LICENSES);
        });
    }

    #[test]
    fn every_job_holds_the_cpus_and_gpus_that_it_asked_for_and_none_is_held_twice(workload in prop::collection::vec(varied_submission(), 1..30)) {
        play(&mut cluster_with(TIERS), &workload, |sim| {
            let running = running(sim);
            let mut held = BTreeSet::new();
            for NodeAllocation { node, resources, holding, .. } in running.iter().flat_map(|job| job.allocations()) {
                assert_eq!(holding.cpus.len(), resources.cpus);
                assert!(holding.cpus.iter().all(|index| index < CPUS && held.insert((node, "cpu", index))));
                assert!(holding.named(GPU).iter().all(|index| index < 4 && held.insert((node, GPU, index))));
            }
            for job in running.iter().filter(|job| !job.spec.exclusive) {
                let sets = || job.allocations().iter().flat_map(|share| &share.holding.devices);
                let asked = job.spec.gres.totals(job.allocations().len() as u32, job.spec.shape.task_count());
                assert!(sets().all(|set| asked[0].is_met_by(set)));
                assert_eq!(sets().map(|set| set.indexes.len()).sum::<u32>(), asked.first().map_or(0, |want| want.count));
                assert!(job.allocations().iter().all(|share| share.holding.devices.is_empty() == asked.is_empty()));
            }
        });
    }

    #[test]
    fn groups_start_whole_and_every_job_runs(workload in prop::collection::vec(varied_submission(), 1..30)) {
        let mut sim = cluster_with(TIERS);
        play(&mut sim, &workload, |sim| {
            for job in running(sim) {
                let (shape, shares) = (job.spec.shape, job.allocations());
                assert!(shape.nodes.is_none_or(|nodes| nodes as usize == shares.len()));
                assert!(shares.is_sorted_by(|a, b| a.node < b.node));
                assert_eq!(shares.iter().map(|share| share.tasks).sum::<u32>(), shape.task_count());
                assert!(shares.iter().all(|share| share.resources.cpus >= share.tasks * shape.task_cpus()));
                assert!(!job.spec.exclusive || shares.iter().all(|share| share.resources.cpus == CPUS));
            }
        });
        let submitted: u32 = workload.iter().map(|one| one.spec.array.as_ref().map_or(1, |array| array.tasks.len())).sum();
        let finished = sim.ended.iter().filter(|job| [JobState::Completed, JobState::Timeout].contains(&job.state()));
        prop_assert_eq!(finished.count(), submitted as usize);
    }

    /// Without fair share no later job outranks the top job, so only backfill could delay it.
    #[test]
    fn backfill_never_delays_the_top_jobs_planned_start(workload in prop::collection::vec(submission(), 1..40)) {
        let mut sim = cluster_with("PriorityWeightFairShare: 0");
        let mut promised: BTreeMap<JobId, Timestamp> = BTreeMap::new();
        play(&mut sim, &workload, |sim| {
            for (job, start) in &planned_starts(sim) {
                let before = promised.insert(*job, *start);
                assert!(before.is_none_or(|before| *start <= before), "job {job}: {before:?}, then {start}");
            }
        });
        for job in &sim.ended {
            prop_assert!(promised.get(&job.id).is_none_or(|start| started_at(job) <= *start));
        }
    }

    #[test]
    fn without_backfill_no_job_passes_one_that_needs_every_node(workload in prop::collection::vec(submission(), 1..30)) {
        let mut sim = cluster_with("PriorityWeightFairShare: 0\nBackfill: false");
        let whole = Submission { gap: 0, user: 1, spec: spec(NODES, CPUS, TimeLimit::Seconds(9)), work: 9 };
        play(&mut sim, &[vec![whole.clone(), whole], workload].concat(), |_| {});
        prop_assert!(sim.ended.iter().all(|job| job.id <= JobId(2) || started_at(job).as_second() >= 18));
    }

    /// Once it is old enough, it waits only for the jobs older than itself and those then running.
    #[test]
    fn a_wide_job_starts_within_a_bound_under_an_endless_stream_of_small_ones(
        nodes in 2..=NODES,
        stream in prop::collection::vec((1..=CPUS, prop::option::weighted(0.7, 20..100_u32), 20..100_u64), 1..12),
    ) {
        let stream: Vec<_> = stream.into_iter().map(|(cpus, limit, work)| (cpus, limit.map_or(TimeLimit::Unlimited, TimeLimit::Seconds), work)).collect();
        let bound = seconds(600 + 2 * (100 + KILL_WAIT));
        let waited = wait_under_stream("StarvationAge: 600s", spec(nodes, CPUS, TimeLimit::Seconds(50)), &stream, bound);
        prop_assert!(waited.is_some());
    }
}

#[test]
fn the_same_stream_starves_a_wide_job_that_is_never_old_enough() {
    let stream = [
        (1, TimeLimit::Seconds(50), 31),
        (1, TimeLimit::Seconds(70), 47),
        (1, TimeLimit::Seconds(90), 83),
    ];
    let wide = || spec(NODES, CPUS, TimeLimit::Seconds(50));
    assert_eq!(wait_under_stream("StarvationAge: 9d", wide(), &stream, seconds(3000)), None);
    assert!(
        wait_under_stream("StarvationAge: 600s", wide(), &stream, seconds(3000))
            >= Some(seconds(600))
    );
}

#[test]
fn past_use_lowers_a_users_priority_until_it_has_decayed() {
    let order_after = |idle: u64| {
        let mut sim = cluster_with("PriorityDecayHalfLife: 1h");
        let whole = |gap, user, work| Submission {
            gap,
            user,
            spec: spec(NODES, CPUS, TimeLimit::Unlimited),
            work,
        };
        // User 1 uses far more than user 2, but earlier.
        play(
            &mut sim,
            &[whole(0, 1, 5000), whole(5000 + idle, 2, 100), whole(1, 2, 1), whole(0, 1, 1)],
            |_| {},
        );
        sim.ended[2..].iter().map(|job| job.owner.uid).collect::<Vec<_>>()
    };
    assert_eq!(order_after(0), [2, 1]);
    assert_eq!(order_after(20 * 3600), [1, 2]);
}
