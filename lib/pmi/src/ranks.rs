//! Which ranks run on which node.

use crane_model::wire::PmiSetup;

/// The ranks on each node, in the order of the layout.
pub(crate) fn by_node(setup: &PmiSetup) -> Vec<Vec<u32>> {
    (0..setup.layout.len()).map(|node| setup.distribution.ranks(&setup.layout, node)).collect()
}
