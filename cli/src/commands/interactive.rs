//! What crun and calloc share while they stay attached to a job.

pub(crate) mod listener;
pub(crate) mod peer;
mod port;
pub(crate) mod signals;
pub(crate) mod watch;
