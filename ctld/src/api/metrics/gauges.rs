//! Gauges with labels.

use prometheus_client::metrics::family::Family;
use prometheus_client::metrics::gauge::Gauge;

/// Gauges with `N` labels. The library does not escape label values, so each must be a fixed word or a
/// name that was validated with the configuration.
pub(super) type Gauges<const N: usize> = Family<[(&'static str, String); N], Gauge>;
