//! What Prometheus scrapes. The owner keeps it up from the core's [`Effects`], so the core needs no
//! clock for it, and a cluster without `MetricsAddress` pays nothing.

mod endpoint;
mod jobs;
mod latencies;
mod nodes;

use std::time::Duration;

use crane_model::api::ClusterReport;
use crane_model::job::Job;
use prometheus_client::encoding::text::encode;
use prometheus_client::metrics::counter::ConstCounter;
use prometheus_client::metrics::family::Family;
use prometheus_client::metrics::gauge::Gauge;
use prometheus_client::registry::Registry;
use std::borrow::Cow;

pub(crate) use self::endpoint::serve;
use self::jobs::JobCounts;
use self::latencies::Latencies;
use crate::core::{Effects, Now, Packed};

pub(crate) struct Metrics {
    jobs: JobCounts,
    latencies: Latencies,
}

/// The course of one batch.
pub(crate) struct Timing {
    /// When the core began to settle it.
    pub decided: Now,
    /// By the monotonic clock.
    pub settled: Duration,
    pub committed: Duration,
}

impl Metrics {
    pub(crate) fn new<'a>(unfinished: impl Iterator<Item = Cow<'a, Job>>) -> Self {
        let mut jobs = JobCounts::default();
        jobs.update(unfinished);
        Self { jobs, latencies: Latencies::new() }
    }

    /// Takes in a batch that has been committed.
    pub(crate) fn observe(&mut self, effects: &Effects, timing: &Timing) {
        self.jobs.update(effects.jobs.iter().map(Packed::peek));
        self.latencies.observe(effects, timing);
    }

    /// In the OpenMetrics text format.
    pub(crate) fn page(&self, cluster: &ClusterReport) -> String {
        let mut registry = Registry::with_prefix("crane");
        self.jobs.register(&mut registry, &cluster.partitions);
        nodes::register(&mut registry, &cluster.nodes);
        self.latencies.register(&mut registry);
        let help = "Log lines and trace records that the controller has dropped";
        registry.register("records_lost", help, ConstCounter::new(crane_trace::lost()));
        let mut page = String::new();
        encode(&mut page, &registry).expect("a String takes any text");
        page
    }
}

/// Gauges that are told apart by `N` labels. The library does not escape a label's value, so each
/// is one of our own words or a name that the configuration has checked.
type Gauges<const N: usize> = Family<[(&'static str, String); N], Gauge>;
