//! Everything between the arrival of a launch and the `exec` of its tasks. Start with [`preparation`].

mod binding;
pub(crate) mod cgroup;
mod connect;
mod exec;
pub(crate) mod preparation;
mod spool_files;
mod timeout;
mod ulimits;
