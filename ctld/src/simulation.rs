//! Replays a workload through the real scheduler.

use std::collections::BTreeMap;
use std::time::Duration;

use crane_model::{Config, JobSpec, Limit, Refusal, Shape, earliest};

use crate::rig::Rig;

/// A job of a workload. Moments are counted from the workload's start.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Arrival {
    pub submitted: Duration,
    pub run_time: Duration,
    pub limit: Limit,
    pub cpus: u32,
    pub user: u32,
}

/// Returns when each job started, or why it was refused. `arrivals` are in the order of submission,
/// and `progress` hears how many have been submitted.
pub fn simulate(
    config: Config,
    arrivals: &[Arrival],
    mut progress: impl FnMut(usize),
) -> Vec<Result<Duration, Refusal>> {
    let mut rig = Rig::new(config);
    let (mut ids, mut starts) = (Vec::new(), BTreeMap::new());
    while let Some(moment) =
        earliest(rig.next_event(), arrivals.get(ids.len()).map(|arrival| arrival.submitted))
    {
        rig.advance(moment);
        while let Some(arrival) =
            arrivals.get(ids.len()).filter(|arrival| arrival.submitted <= moment)
        {
            let shape = Shape { tasks: Some(arrival.cpus), ..Shape::default() };
            ids.push(rig.submit(
                arrival.user,
                JobSpec { shape, limit: Some(arrival.limit), ..JobSpec::default() },
                arrival.run_time,
            ));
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
