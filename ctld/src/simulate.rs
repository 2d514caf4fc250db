//! Replays a workload through the real scheduler.

mod sim_cluster;

use std::collections::BTreeMap;
use std::time::Duration;

use crane_model::{Config, JobId, JobSpec, Limit, Refusal, Shape, earliest};

pub(crate) use self::sim_cluster::SimCluster;

/// A job of a workload. Moments are counted from the workload's start.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Arrival {
    pub submitted: Duration,
    pub run_time: Duration,
    pub limit: Limit,
    pub cpus: u32,
    pub user: u32,
}

impl Arrival {
    fn submit(&self, rig: &mut SimCluster) -> Result<JobId, Refusal> {
        let shape = Shape { tasks: Some(self.cpus), ..Shape::default() };
        let spec = JobSpec { shape, limit: Some(self.limit), ..JobSpec::default() };
        rig.submit(self.user, spec, self.run_time)
    }
}

/// For the benchmark. Queues all the jobs while the nodes are away, and returns the pass that then
/// fills the cluster, which gives the number of launches.
#[doc(hidden)]
pub fn first_pass(config: Config, arrivals: &[Arrival]) -> impl FnMut() -> usize + use<> {
    let nodes: Vec<_> = config.nodes.iter().map(|node| node.name.clone()).collect();
    let mut rig = SimCluster::new(config);
    let now = rig.now();
    nodes.iter().for_each(|node| rig.cluster.node_disconnected(node, now));
    arrivals.iter().for_each(|arrival| drop(arrival.submit(&mut rig)));
    rig.settle();
    nodes.iter().for_each(|node| rig.connect(node));
    move || rig.cluster.finish_batch(now).orders.len()
}

/// Returns when each job started, or why it was refused. `arrivals` are in the order of submission,
/// and `progress` hears how many have been submitted.
pub fn simulate(
    config: Config,
    arrivals: &[Arrival],
    mut progress: impl FnMut(usize),
) -> Vec<Result<Duration, Refusal>> {
    let mut rig = SimCluster::new(config);
    let (mut ids, mut starts) = (Vec::new(), BTreeMap::new());
    while let Some(moment) =
        earliest(rig.next_event(), arrivals.get(ids.len()).map(|arrival| arrival.submitted))
    {
        rig.advance(moment);
        while let Some(arrival) =
            arrivals.get(ids.len()).filter(|arrival| arrival.submitted <= moment)
        {
            ids.push(arrival.submit(&mut rig));
            progress(ids.len());
        }
        rig.settle();
        starts.extend(
            rig.ended.drain(..).filter_map(|job| {
                Some((job.id, job.run()?.started_at.as_duration().unsigned_abs()))
            }),
        );
    }
    let never = || Refusal::WrongState("the job never started".to_owned());
    ids.into_iter().map(|id| starts.get(&id?).copied().ok_or_else(never)).collect()
}
