//! Lets metrics follow the commits without the runtime knowing about metrics.

use std::time::Duration;

use crate::core::{Cluster, Effects, Now};

pub trait CommitObserver: Send {
    /// Called once, with the state that was loaded from the store.
    fn restored(&mut self, cluster: &Cluster);
    /// Called on the committer's thread for each batch that is on disk, before its replies leave.
    fn committed(&mut self, effects: &Effects, timing: &BatchTiming);
}

/// When a batch passed each stage. The durations are readings of the monotonic clock.
#[derive(Clone, Copy)]
pub struct BatchTiming {
    /// When `finish_batch` was called.
    pub decided: Now,
    /// When `finish_batch` returned.
    pub finished: Duration,
    pub committed: Duration,
}
