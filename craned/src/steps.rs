//! Starts each step's supervisor, stays connected to it, and cleans up if it dies.

pub(crate) mod cgroups;
pub(crate) mod fork_server;
mod launch_faults;
mod reconnect;
mod recovery;
pub(crate) mod summaries;
pub(crate) mod supervisors;
mod trial;
