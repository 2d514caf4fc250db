//! What crun and calloc share while they stay attached to a job.

pub(crate) mod connection;
pub(crate) mod listener;
pub(crate) mod signals;
mod tcp_listener;
pub(crate) mod watch;
