//! Checks an admin's request to accept the hardware that nodes have now.

use std::collections::{BTreeMap, BTreeSet};

use crane_model::api::{ApiError, ErrorCode};
use crane_model::config::{Config, NodeConfig};
use crane_model::resources::Device;

use super::configuration::check_devices;
use super::hosts::HostRegistry;
use super::nodes::NodeId;
use super::view::ClusterView;

/// Returns the new description of each node that has joined with other hardware than it has now.
pub(super) fn check_detection(
    view: &ClusterView<'_>,
    hosts: &HostRegistry,
    declared: &Config,
    ids: &BTreeSet<NodeId>,
) -> Result<Vec<NodeConfig>, ApiError> {
    let mut changed = BTreeMap::new();
    for status in ids.iter().map(|id| view.pools.nodes.status(*id)) {
        let name = &status.record.name;
        let refuse = |why: &str| ApiError::new(ErrorCode::WrongState, format!("{name} {why}"));
        if !status.is_shown_connected() {
            return Err(refuse("is not connected, so its hardware is unknown"));
        }
        let found = status.hardware.as_ref();
        let found =
            found.ok_or_else(|| refuse("has not reported its hardware (upgrade craned)"))?;
        let Some(joined) = hosts.hardware(name) else { continue };
        if found.resources.cpus == 0 || found.resources.memory.0 == 0 {
            return Err(refuse("has no CPUs or no memory"));
        }
        Device::check_all(&found.gpus)
            .map_err(|why| refuse(&format!("has invalid GPUs: {why}")))?;
        let (resources, devices) = (found.resources, found.gpus.clone());
        let detected = NodeConfig { resources, devices, ..joined.clone() };
        changed.extend((detected != *joined).then_some((name, detected)));
    }
    let effective = declared.with_joined(changed.values());
    for node in effective.nodes.iter().filter(|node| changed.contains_key(&node.name)) {
        check_devices(view, node)?;
    }
    Ok(changed.into_values().collect())
}
