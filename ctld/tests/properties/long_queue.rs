//! A long queue stays packed, and is neither searched nor written more than it must be.

use std::time::Duration;

use crane_ctld::testing::core::{Cluster, SimCluster, Snapshot, StoredJob};
use crane_model::config::Config;
use crane_model::job::{JobId, JobSpec, User};
use crane_protos::Message;

/// More than the core keeps unpacked during one batch.
const LONG: usize = 4096 + 500;

fn config(text: &str) -> Config {
    Config::parse(text, "/config.yaml".as_ref()).unwrap()
}

#[test]
fn a_long_queue_stays_packed_while_its_nodes_are_away_and_then_all_runs_in_order() {
    let config = config("Nodes: {name: n1, cpu: 64, memory: 4G}\nBackfillDepth: 20");
    let (mut sim, node) = (SimCluster::new(config.clone()), "n1".parse().unwrap());
    let now = sim.now();
    sim.cluster.node_disconnected(&node, now);
    for _ in 0..LONG {
        sim.submit(0, JobSpec::default(), Duration::from_secs(1)).unwrap();
    }
    let stored = sim.cluster.finish_batch(now).0.jobs;
    assert_eq!((stored.len(), sim.cluster.count_unpacked()), (LONG, 21));

    let jobs = stored.iter().map(|job| StoredJob::decode(job.to_bytes().into()));
    sim.cluster = Cluster::restore(config, 0, Snapshot::default(), jobs, now).unwrap();
    assert!(sim.cluster.finish_batch(now).0.jobs.is_empty());
    assert_eq!(sim.cluster.count_unpacked(), 21);

    sim.connect(&node);
    sim.settle();
    while let Some(time) = sim.next_event() {
        sim.advance(time);
        sim.settle();
    }
    let ended: Vec<JobId> = sim.ended.iter().map(|job| job.id).collect();
    assert_eq!(ended, Vec::from_iter((1..=LONG as u64).map(JobId)));
}

#[test]
fn a_restart_adds_no_trace_records_for_jobs_whose_reason_is_the_same() {
    let config = config("Nodes: {name: n1, cpu: 1, memory: 4G}\nBackfillDepth: 2");
    let mut sim = SimCluster::new(config.clone());
    sim.cluster.node_disconnected(&"n1".parse().unwrap(), sim.now());
    for _ in 0..100 {
        sim.submit(0, JobSpec::default(), Duration::MAX).unwrap();
    }
    let stored = sim.cluster.finish_batch(sim.now()).0.jobs;
    sim.advance(Duration::from_secs(1));
    let jobs = stored.iter().map(|job| StoredJob::decode(job.to_bytes().into()));
    sim.cluster =
        Cluster::restore(config.clone(), 0, Snapshot::default(), jobs, sim.now()).unwrap();
    assert!(sim.cluster.finish_batch(sim.now()).0.traces.is_empty());

    sim.connect(&"n1".parse().unwrap());
    sim.cluster.reconfigure(User { uid: 0, gid: 0 }.into(), config, sim.now()).unwrap();
    // Job 1 starts and job 2 becomes the top job. The rest still wait for their turn.
    let traces = sim.cluster.finish_batch(sim.now()).0.traces;
    assert_eq!(Vec::from_iter(traces.iter().map(|record| record.job)), [JobId(2)]);
}

#[test]
fn many_jobs_that_wait_a_while_after_one_start_are_written_once_and_packed() {
    let config = config("Nodes: {name: n1, cpu: 1, memory: 4G}");
    let mut sim = SimCluster::new(config.clone());
    // A packed job has its times to the microsecond.
    sim.advance(Duration::from_nanos(1500));
    sim.submit(0, JobSpec::default(), Duration::MAX).unwrap();
    for minutes in [1, u32::MAX].into_iter().cycle().take(LONG) {
        let dependency = format!("after:1+{minutes}").parse().unwrap();
        sim.submit(0, JobSpec { dependency, ..JobSpec::default() }, Duration::MAX).unwrap();
    }
    sim.cluster.finish_batch(sim.now());
    // This has every job reviewed.
    sim.cluster.reconfigure(User { uid: 0, gid: 0 }.into(), config, sim.now()).unwrap();
    assert!(sim.cluster.finish_batch(sim.now()).0.jobs.is_empty());
    assert_eq!(sim.cluster.count_unpacked(), 1);
}
