//! The lines of `ccontrol show job` and `show step` that say which CPUs and devices it has.

use crane_model::{HostList, Share};

use crate::commands::control::line::Line;
use crate::format::value::Value;

/// Neighbours that hold the same share a line.
pub(super) fn lines(shares: &[&Share]) -> Vec<Line> {
    let line = |alike: &[&Share]| {
        let Share { resources, holding, .. } = alike[0];
        let nodes: HostList = alike.iter().map(|share| share.node.clone()).collect();
        vec![
            ("Nodes", Value::shown(nodes)),
            ("CPU_IDs", Value::shown(&holding.cpus)),
            ("Mem", Value::Number(resources.memory.0)),
            ("GRES", Value::list(holding.devices.iter().map(|set| format!("{set:#}")))),
        ]
    };
    shares.chunk_by(|a, b| a.holding == b.holding && a.resources == b.resources).map(line).collect()
}
