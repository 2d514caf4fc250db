//! This host's connections to the controller: how they are made, and how they are kept working.

pub(crate) mod link;
mod log_dedup;
pub(crate) mod renewal;
pub(crate) mod route;
pub(crate) mod standbys;
