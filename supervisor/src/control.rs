//! What the main loop waits on: craned's socket, signals and the timer.

pub(crate) mod channel;
pub(crate) mod craned;
pub(crate) mod wakeups;
