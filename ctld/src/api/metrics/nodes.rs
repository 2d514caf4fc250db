//! Node states, and total and allocated resources.

use crane_model::api::NodeReport;
use crane_model::node::NodeState;
use crane_model::resources::{DeviceSet, GPU, Resources};
use prometheus_client::metrics::gauge::ConstGauge;
use prometheus_client::registry::Registry;

use super::gauges::Gauges;

pub(super) fn register(registry: &mut Registry, nodes: &[NodeReport]) {
    let by_state = Gauges::default();
    for state in NodeState::all() {
        let count = nodes.iter().filter(|node| NodeState::of(node) == state).count();
        by_state.get_or_create(&[("state", state.name().to_owned())]).set(count as i64);
    }
    registry.register("nodes", "Nodes, by the state that cinfo shows", by_state);

    let total = amounts(nodes.iter().map(|node| (node.total, &node.devices[..])));
    let allocated = amounts(nodes.iter().map(|node| (node.allocated, &node.devices_used[..])));
    for (name, help, amount) in [
        ("cpus", "CPUs of all nodes", total.cpus),
        ("allocated_cpus", "CPUs that jobs hold", allocated.cpus),
        ("memory_bytes", "Memory of all nodes", total.bytes),
        ("allocated_memory_bytes", "Memory that jobs hold", allocated.bytes),
        ("gpus", "GPUs of all nodes", total.gpus),
        ("allocated_gpus", "GPUs that jobs hold", allocated.gpus),
    ] {
        registry.register(name, help, ConstGauge::new(amount));
    }
}

/// Floats, because Prometheus stores floats and no sum can overflow them.
#[derive(Default)]
struct Amounts {
    cpus: f64,
    bytes: f64,
    gpus: f64,
}

fn amounts<'a>(nodes: impl Iterator<Item = (Resources, &'a [DeviceSet])>) -> Amounts {
    let mut sum = Amounts::default();
    for (Resources { cpus, memory }, devices) in nodes {
        let gpus = devices.iter().filter(|set| set.name == GPU);
        sum.cpus += f64::from(cpus);
        sum.bytes += memory.0 as f64 * f64::from(1 << 20);
        sum.gpus += gpus.map(|set| set.indexes.len() as f64).sum::<f64>();
    }
    sum
}
