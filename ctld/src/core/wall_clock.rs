//! Keeps what the controller knows of running jobs true when its wall clock is stepped.
//!
//! Supervisors go by monotonic clocks and never notice. The controller shows and plans by readings
//! of jobs' clocks against the wall, which a step would put out by its length.

use std::time::Duration;

use crane_model::{ClockReading, JobState};
use jiff::{SignedDuration, Timestamp};

use super::{Cluster, Now};

/// The two clocks are read one after the other, so they never agree exactly.
const LEAST_STEP: Duration = Duration::from_secs(1);

impl Now {
    /// What the wall clock would have read when the monotonic one read zero. Only a step moves it.
    pub(super) fn dawn(self) -> Timestamp {
        self.wall - self.monotonic
    }
}

impl Cluster {
    /// Whether [`Self::settle`] is needed, although nothing has happened but to the time.
    pub(crate) fn is_due(&self, now: Now) -> bool {
        self.wall_step(now).is_some() || self.next_wake().is_some_and(|wake| wake <= now.wall)
    }

    fn wall_step(&self, now: Now) -> Option<SignedDuration> {
        Some(now.dawn().duration_since(self.dawn)).filter(|step| step.unsigned_abs() >= LEAST_STEP)
    }

    pub(super) fn follow_wall_clock(&mut self, now: Now) {
        let Some(step) = self.wall_step(now) else { return };
        self.journal
            .warn(format!("the wall clock was stepped by {:+} s", step.as_secs_f64().round()));
        self.dawn = now.dawn();
        self.restored_at += step;
        self.needs_pass = true;
        let running = self.jobs.values_mut().filter(|live| live.is_running());
        for live in running.filter(|live| live.job.state() == JobState::Running) {
            // A report in this batch has read the new wall clock already, and left an anchor.
            let elapsed =
                live.anchored_clock(now).unwrap_or_else(|| live.job.elapsed(now.wall - step));
            if let Some(run) = live.job.running_mut() {
                run.clock = ClockReading { elapsed, at: now.wall };
            }
            self.journal.job_changed(live.job.id);
        }
    }
}
