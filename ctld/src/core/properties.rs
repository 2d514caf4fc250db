//! Seeded property tests of the scheduler, on the real core with imaginary nodes.

mod outages;

use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;
use std::time::Duration;

use crane_model::{
    Config, GPU, Job, JobId, JobSpec, JobState, Licence, Limit, Memory, MemoryRequest, Resources,
    Shape, Share, Want,
};
use jiff::Timestamp;
use proptest::prelude::*;
use proptest::test_runner::RngSeed;

use crate::simulate::SimCluster;

const NODES: u32 = 5;
const CPUS: u32 = 4;
const GRES: &str = "[{name: gpu, type: a, count: 2}, {name: gpu, type: b, count: 2}]";
const SEATS: u32 = 3;
const KILL_WAIT: u64 = 5;

fn rig(settings: &str) -> SimCluster {
    let text = format!(
        "KillWait: {KILL_WAIT}\nLicenses: [{{name: seat, quantity: {SEATS}}}]\n\
         Nodes: [{{name: 'n[1-{NODES}]', cpu: {CPUS}, memory: 4G, gres: {GRES}}}]\n{settings}"
    );
    SimCluster::new(Config::parse(&text, Path::new("/config.yaml")).unwrap())
}

fn seconds(seconds: u64) -> Duration {
    Duration::from_secs(seconds)
}

fn spec(nodes: u32, cpus: u32, limit: Limit) -> JobSpec {
    let shape = Shape { nodes: Some(nodes), cpus_per_task: Some(cpus), ..Shape::default() };
    JobSpec { shape, limit: Some(limit), ..JobSpec::default() }
}

#[derive(Clone, Debug)]
struct Submission {
    /// Since the one before.
    gap: u64,
    user: u32,
    spec: JobSpec,
    work: u64,
}

prop_compose! {
    /// Of any size that fits. Some have no limit, and some would run past theirs.
    fn submission()(
        gap in 0..30_u64,
        user in 1..4_u32,
        nodes in prop_oneof![3 => Just(1), 2 => 1..=NODES],
        cpus in 1..=CPUS,
        is_flexible in prop::bool::weighted(0.2),
        exclusive in prop::bool::weighted(0.15),
        gigabytes in prop::option::weighted(0.3, 1..=4_u64),
        limit in prop::option::weighted(0.9, 1..300_u32),
        work in 1..200_u64,
        gpus in prop::option::weighted(0.5, (0..3, prop::sample::select(vec!["1", "2", "a:1", "b:2"]))),
    ) -> Submission {
        let mut spec = JobSpec { exclusive, ..spec(nodes, cpus, limit.map_or(Limit::Unlimited, Limit::Seconds)) };
        if is_flexible {
            spec.shape = Shape { tasks: Some(nodes * cpus), ..Shape::default() };
        }
        spec.memory = gigabytes.map_or(MemoryRequest::Unstated, |amount| MemoryRequest::PerNode(Memory(amount << 10)));
        if let Some((option, gpus)) = gpus {
            let want = Want::parse_gpus(gpus).unwrap().remove(0);
            match option {
                0 => spec.gres.gpus = Some(Want { count: want.count * nodes, ..want }),
                1 if !is_flexible => spec.gres.gpus_per_task = Some(want),
                _ => spec.gres.per_node = vec![want],
            }
        }
        Submission { gap, user, spec, work }
    }
}

prop_compose! {
    /// Also with partitions that overlap and preempt, licences, arrays and niceness.
    fn unruly_submission()(
        mut submission in submission(),
        partition in prop::sample::select(vec!["main", "high", "low", "high,low"]),
        seats in prop::option::weighted(0.2, 1..=SEATS),
        array in prop::option::weighted(0.15, prop::sample::select(vec!["0-3", "1-5%2"])),
        nice in 0..50_i32,
    ) -> Submission {
        submission.spec.partition = partition.to_owned();
        submission.spec.licences = seats.map(|count| Licence { name: "seat".to_owned(), count }).into_iter().collect();
        submission.spec.array = array.map(|tasks| tasks.parse().unwrap());
        submission.spec.nice = nice;
        submission
    }
}

/// Runs the workload to its end, and calls `check` after every batch of events.
fn play(rig: &mut SimCluster, workload: &[Submission], mut check: impl FnMut(&SimCluster)) {
    workload.iter().for_each(|submission| arrive(rig, submission, &mut check));
    run_until(rig, Duration::MAX, &mut check);
}

fn arrive(rig: &mut SimCluster, submission: &Submission, check: &mut impl FnMut(&SimCluster)) {
    let Submission { gap, user, spec, work } = submission;
    let arrival = rig.clock + seconds(*gap);
    run_until(rig, arrival, check);
    rig.advance(arrival);
    rig.submit(*user, spec.clone(), seconds(*work)).unwrap();
}

fn run_until(rig: &mut SimCluster, until: Duration, check: &mut impl FnMut(&SimCluster)) {
    rig.settle();
    check(rig);
    while let Some(moment) = rig.next_event().filter(|moment| *moment <= until) {
        rig.advance(moment);
        rig.settle();
        check(rig);
    }
}

fn running(rig: &SimCluster) -> impl Iterator<Item = &Job> {
    rig.cluster.jobs.values().map(|live| &*live.job).filter(|job| job.run().is_some())
}

fn started_at(job: &Job) -> Timestamp {
    job.run().unwrap().started_at
}

const TIERS: &str = "Partitions:\n\
    - {name: main, nodes: ALL, PriorityTier: 2}\n\
    - {name: high, nodes: ALL, PriorityTier: 3}\n\
    - {name: low, nodes: ALL, PreemptMode: requeue, GraceTime: 7}\n";

/// Keeps four small jobs of a higher priority waiting at all times, and returns how long the wide
/// job waited, if it started within `bound`.
fn wait_under_stream(
    settings: &str,
    wide: JobSpec,
    stream: &[(u32, Limit, u64)],
    bound: Duration,
) -> Option<Duration> {
    let (mut rig, mut stream) = (rig(settings), stream.iter().cycle());
    let mut top_up = |rig: &mut SimCluster| {
        rig.settle();
        while rig.cluster.jobs.len() - running(rig).count() < 5 {
            let (cpus, limit, work) = stream.next().unwrap();
            rig.submit(1, spec(1, *cpus, *limit), seconds(*work)).unwrap();
            rig.settle();
        }
    };
    top_up(&mut rig);
    let wide = rig.submit(2, JobSpec { nice: 1_000_000, ..wide }, seconds(10)).unwrap();
    while rig.clock <= bound {
        top_up(&mut rig);
        if running(&rig).any(|job| job.id == wide) {
            return Some(rig.clock);
        }
        rig.advance(rig.next_event().unwrap());
    }
    None
}

fn seeded() -> ProptestConfig {
    ProptestConfig {
        cases: 150,
        rng_seed: RngSeed::Fixed(1996),
        failure_persistence: None,
        ..ProptestConfig::default()
    }
}

proptest! {
    #![proptest_config(seeded())]

    #[test]
    fn nothing_is_allocated_twice(workload in prop::collection::vec(unruly_submission(), 1..30)) {
        play(&mut rig(TIERS), &workload, |rig| {
            let mut used: BTreeMap<&str, Resources> = BTreeMap::new();
            for share in running(rig).flat_map(Job::shares) {
                *used.entry(share.node.as_str()).or_default() += share.resources;
            }
            assert!(used.values().all(|used| used.cpus <= CPUS && used.memory <= Memory(4096)), "{used:?}");
            assert!(running(rig).flat_map(|job| &job.spec.licences).map(|licence| licence.count).sum::<u32>() <= SEATS);
        });
    }

    #[test]
    fn every_job_holds_the_cpus_and_gpus_that_it_asked_for_and_none_is_held_twice(workload in prop::collection::vec(unruly_submission(), 1..30)) {
        play(&mut rig(TIERS), &workload, |rig| {
            let mut held = BTreeSet::new();
            for Share { node, resources, holding, .. } in running(rig).flat_map(Job::shares) {
                assert_eq!(holding.cpus.len(), resources.cpus);
                assert!(holding.cpus.iter().all(|index| index < CPUS && held.insert((node, "cpu", index))));
                assert!(holding.named(GPU).iter().all(|index| index < 4 && held.insert((node, GPU, index))));
            }
            for job in running(rig).filter(|job| !job.spec.exclusive) {
                let sets = || job.shares().iter().flat_map(|share| &share.holding.devices);
                let asked = job.spec.gres.totals(job.shares().len() as u32, job.spec.shape.task_count());
                assert!(sets().all(|set| asked[0].is_met_by(set)));
                assert_eq!(sets().map(|set| set.indexes.len()).sum::<u32>(), asked.first().map_or(0, |want| want.count));
                assert!(job.shares().iter().all(|share| share.holding.devices.is_empty() == asked.is_empty()));
            }
        });
    }

    #[test]
    fn groups_start_whole_and_every_job_runs(workload in prop::collection::vec(unruly_submission(), 1..30)) {
        let mut rig = rig(TIERS);
        play(&mut rig, &workload, |rig| {
            for job in running(rig) {
                let (shape, shares) = (job.spec.shape, job.shares());
                assert!(shape.nodes.is_none_or(|nodes| nodes as usize == shares.len()));
                assert!(shares.is_sorted_by(|a, b| a.node < b.node));
                assert_eq!(shares.iter().map(|share| share.tasks).sum::<u32>(), shape.task_count());
                assert!(shares.iter().all(|share| share.resources.cpus >= share.tasks * shape.task_cpus()));
                assert!(!job.spec.exclusive || shares.iter().all(|share| share.resources.cpus == CPUS));
            }
        });
        let submitted: u32 = workload.iter().map(|one| one.spec.array.as_ref().map_or(1, |array| array.tasks.len())).sum();
        let finished = rig.ended.iter().filter(|job| [JobState::Completed, JobState::Timeout].contains(&job.state()));
        prop_assert_eq!(finished.count(), submitted as usize);
    }

    /// Without fair share no later job outranks the head, so only backfill could delay it.
    #[test]
    fn backfill_never_delays_the_heads_planned_start(workload in prop::collection::vec(submission(), 1..40)) {
        let mut rig = rig("PriorityWeightFairShare: 0");
        let mut promised: BTreeMap<JobId, Timestamp> = BTreeMap::new();
        play(&mut rig, &workload, |rig| {
            for (job, start) in &rig.cluster.findings.starts {
                let before = promised.insert(*job, *start);
                assert!(before.is_none_or(|before| *start <= before), "job {job}: {before:?}, then {start}");
            }
        });
        for job in &rig.ended {
            prop_assert!(promised.get(&job.id).is_none_or(|start| started_at(job) <= *start));
        }
    }

    #[test]
    fn without_backfill_no_job_passes_one_that_needs_every_node(workload in prop::collection::vec(submission(), 1..30)) {
        let mut rig = rig("PriorityWeightFairShare: 0\nBackfill: false");
        let whole = Submission { gap: 0, user: 1, spec: spec(NODES, CPUS, Limit::Seconds(9)), work: 9 };
        play(&mut rig, &[vec![whole.clone(), whole], workload].concat(), |_| {});
        prop_assert!(rig.ended.iter().all(|job| job.id <= JobId(2) || started_at(job).as_second() >= 18));
    }

    /// Once it is old enough, it waits only for the jobs older than itself and those then running.
    #[test]
    fn a_wide_job_starts_within_a_bound_under_an_endless_stream_of_small_ones(
        nodes in 2..=NODES,
        stream in prop::collection::vec((1..=CPUS, prop::option::weighted(0.7, 20..100_u32), 20..100_u64), 1..12),
    ) {
        let stream: Vec<_> = stream.into_iter().map(|(cpus, limit, work)| (cpus, limit.map_or(Limit::Unlimited, Limit::Seconds), work)).collect();
        let bound = seconds(600 + 2 * (100 + KILL_WAIT));
        let waited = wait_under_stream("StarvationAge: 600s", spec(nodes, CPUS, Limit::Seconds(50)), &stream, bound);
        prop_assert!(waited.is_some());
    }
}

#[test]
fn the_same_stream_starves_a_wide_job_that_is_never_old_enough() {
    let stream =
        [(1, Limit::Seconds(50), 31), (1, Limit::Seconds(70), 47), (1, Limit::Seconds(90), 83)];
    let wide = || spec(NODES, CPUS, Limit::Seconds(50));
    assert_eq!(wait_under_stream("StarvationAge: 9d", wide(), &stream, seconds(3000)), None);
    assert!(
        wait_under_stream("StarvationAge: 600s", wide(), &stream, seconds(3000))
            >= Some(seconds(600))
    );
}

#[test]
fn past_use_lowers_a_users_priority_until_it_has_decayed() {
    let order_after = |idle: u64| {
        let mut rig = rig("PriorityDecayHalfLife: 1h");
        let whole = |gap, user, work| Submission {
            gap,
            user,
            spec: spec(NODES, CPUS, Limit::Unlimited),
            work,
        };
        // User 1 uses far more than user 2, but earlier.
        play(
            &mut rig,
            &[whole(0, 1, 5000), whole(5000 + idle, 2, 100), whole(1, 2, 1), whole(0, 1, 1)],
            |_| {},
        );
        rig.ended[2..].iter().map(|job| job.owner.uid).collect::<Vec<_>>()
    };
    assert_eq!(order_after(0), [2, 1]);
    assert_eq!(order_after(20 * 3600), [1, 2]);
}
