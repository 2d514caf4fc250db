//! The time of an event, and what the core remembers about time between batches.

use std::time::Duration;

use jiff::{SignedDuration, Timestamp};

/// The smallest jump of the wall clock that counts as a step. The two clocks are read one after
/// the other, so their difference always varies a little.
const MIN_WALL_CLOCK_STEP: Duration = Duration::from_secs(1);

/// How long after the controller starts a disconnected node is assumed to be reconnecting.
const RECONNECT_GRACE: Duration = Duration::from_secs(10);

/// One reading of both of the controller's clocks.
#[derive(Clone, Copy, Debug)]
pub struct Now {
    /// For times that are shown or stored.
    pub wall: Timestamp,
    /// For jobs' elapsed time and nodes' timeouts. It has no meaning after a restart.
    pub monotonic: Duration,
}

impl Now {
    /// The wall time at which the monotonic clock read zero. It changes only if the wall clock is
    /// stepped.
    fn wall_clock_offset(self) -> Timestamp {
        self.wall - self.monotonic
    }
}

#[derive(Clone, Copy)]
pub(crate) struct ControllerClock {
    started_at: Timestamp,
    wall_clock_offset: Timestamp,
    last_batch: Now,
    is_first_batch: bool,
}

impl ControllerClock {
    pub(crate) fn start(now: Now) -> Self {
        Self {
            started_at: now.wall,
            wall_clock_offset: now.wall_clock_offset(),
            last_batch: now,
            is_first_batch: true,
        }
    }

    pub(crate) fn batch_finished(&mut self, now: Now) {
        (self.last_batch, self.is_first_batch) = (now, false);
    }

    pub(crate) fn last_batch(&self) -> Timestamp {
        self.last_batch.wall
    }

    pub(crate) fn is_first_batch(&self) -> bool {
        self.is_first_batch
    }

    pub(crate) fn is_before_start(&self, time: Timestamp) -> bool {
        time < self.started_at
    }

    pub(crate) fn reconnect_grace_end(&self) -> Timestamp {
        self.started_at + RECONNECT_GRACE
    }

    /// The wall time at which the monotonic clock will read `monotonic`.
    pub(crate) fn wall_time(&self, monotonic: Duration) -> Option<Timestamp> {
        self.last_batch.wall.checked_add(monotonic.saturating_sub(self.last_batch.monotonic)).ok()
    }

    /// How far the wall clock has jumped, if it has.
    pub(crate) fn step(&self, now: Now) -> Option<SignedDuration> {
        let step = now.wall_clock_offset().duration_since(self.wall_clock_offset);
        (step.unsigned_abs() >= MIN_WALL_CLOCK_STEP).then_some(step)
    }

    /// Adjusts to a jump of the wall clock, and returns its size.
    pub(crate) fn follow_step(&mut self, now: Now) -> Option<SignedDuration> {
        let step = self.step(now)?;
        self.wall_clock_offset = now.wall_clock_offset();
        self.started_at += step;
        Some(step)
    }
}
