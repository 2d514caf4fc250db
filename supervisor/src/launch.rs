//! Everything between the arrival of a launch and the `exec` of its tasks.

pub(crate) mod binding;
pub(crate) mod cgroup;
pub(crate) mod environment;
pub(crate) mod exec;
pub(crate) mod spawn;
pub(crate) mod ulimits;
