//! What Prometheus scrapes. The owner keeps it up from the core's [`Effects`], so the core needs no
//! clock for it, and a cluster without `MetricsAddress` pays nothing.

mod endpoint;
mod jobs;
mod latencies;
mod nodes;

use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use crane_model::api::ClusterReport;
use prometheus_client::encoding::text::encode;
use prometheus_client::metrics::counter::ConstCounter;
use prometheus_client::metrics::family::Family;
use prometheus_client::metrics::gauge::Gauge;
use prometheus_client::registry::Registry;

pub(crate) use self::endpoint::serve;
use self::jobs::JobCounts;
use self::latencies::Latencies;
use crate::core::{Cluster, Effects, Packed};
use crate::runtime::{BatchTiming, CommitObserver};

/// The committer updates one clone, and the endpoint reads another.
#[derive(Clone)]
pub(crate) struct Metrics(Arc<Mutex<(JobCounts, Latencies)>>);

impl CommitObserver for Metrics {
    fn restored(&mut self, cluster: &Cluster) {
        self.lock().0.update(cluster.unfinished());
    }

    fn committed(&mut self, effects: &Effects, timing: &BatchTiming) {
        let (jobs, latencies) = &mut *self.lock();
        jobs.update(effects.jobs.iter().map(Packed::peek));
        latencies.observe(effects, timing);
    }
}

impl Metrics {
    pub(crate) fn new() -> Self {
        Self(Arc::new(Mutex::new((JobCounts::default(), Latencies::new()))))
    }

    fn lock(&self) -> MutexGuard<'_, (JobCounts, Latencies)> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// In the OpenMetrics text format.
    pub(crate) fn page(&self, cluster: &ClusterReport) -> String {
        let mut registry = Registry::with_prefix("crane");
        self.lock().0.register(&mut registry, &cluster.partitions);
        nodes::register(&mut registry, &cluster.nodes);
        self.lock().1.register(&mut registry);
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
