//! Names from the first release that have since changed. Crane's own code uses none of them.
#![allow(deprecated)]

use std::time::Duration;

use crane_model::Refusal;
use crane_model::config::Config;

use crate::simulate::{Arrival, replay_workload};

#[deprecated(note = "use `replay_workload`")]
pub fn simulate(
    config: Config,
    arrivals: &[Arrival],
    progress: impl FnMut(usize),
) -> Vec<Result<Duration, Refusal>> {
    let starts = replay_workload(config, arrivals, progress);
    starts.into_iter().map(|start| start.map_err(Refusal::from)).collect()
}
