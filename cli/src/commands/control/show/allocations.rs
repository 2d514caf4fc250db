//! The lines of `show job` and `show step` that list the allocated CPUs and devices.

use crane_model::resources::NodeAllocation;
use crane_model::text::HostList;

use crate::commands::control::line::Line;
use crate::format::value::Value;

/// Consecutive nodes with the same allocation share a line.
pub(super) fn lines(allocations: &[&NodeAllocation]) -> Vec<Line> {
    let line = |alike: &[&NodeAllocation]| {
        let NodeAllocation { resources, holding: ids, .. } = alike[0];
        let nodes: HostList = alike.iter().map(|allocation| allocation.node.clone()).collect();
        vec![
            ("Nodes", Value::display(nodes)),
            ("CPU_IDs", Value::display(&ids.cpus)),
            ("Mem", Value::Number(resources.memory.0)),
            ("GRES", Value::list(ids.devices.iter().map(|set| format!("{set:#}")))),
        ]
    };
    let groups = allocations.chunk_by(|a, b| a.holding == b.holding && a.resources == b.resources);
    groups.map(line).collect()
}
