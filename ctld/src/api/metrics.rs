//! Metrics for Prometheus. They are computed from the effects of each committed batch, so the core needs
//! no clock for them, and a cluster without `MetricsAddress` pays nothing.

mod collector;
mod endpoint;
mod gauges;
mod jobs;
mod latencies;
mod nodes;

pub(crate) use self::collector::Metrics;
pub(crate) use self::endpoint::{listen_or_warn, serve};
