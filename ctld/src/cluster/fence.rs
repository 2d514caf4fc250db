//! Works out what the kernel is to let a step use on a node.

use std::collections::BTreeSet;
use std::path::PathBuf;

use crane_model::{Device, Fence, GPU, Holding, Job, Share, Step};

use super::nodes::Node;

/// `share` is the step's on `node`.
pub(super) fn fence(node: &Node, job: &Job, step: &Step, share: &Share) -> Fence {
    let Some(whole) = job.shares().iter().find(|whole| whole.node == share.node) else {
        return Fence::default();
    };
    let cpus = if step.spec.exact { &share.holding.cpus } else { &whole.holding.cpus };
    Fence {
        node_cpus: node.pool.total.cpus,
        job_cpus: whole.holding.cpus.clone(),
        step_cpus: cpus.clone(),
        job_memory: Some(whole.resources.memory).filter(|memory| memory.0 > 0),
        step_memory: Some(share.resources.memory)
            .filter(|memory| memory.0 > 0 && !step.role.is_primary()),
        denied_devices: denied(&node.devices, &share.holding),
        node_gpus: node.devices.iter().filter(|one| one.set.name == GPU).cloned().collect(),
    }
}

/// A file that several devices share is open to whoever holds one of them.
fn denied(devices: &[Device], holding: &Holding) -> Vec<PathBuf> {
    let files = |held: bool| -> BTreeSet<&PathBuf> {
        let is_held =
            |Device { set, .. }: &Device| set.indexes.without(&holding.named(&set.name)).is_empty();
        devices.iter().filter(|device| is_held(device) == held).flat_map(|one| &one.files).collect()
    };
    files(false).difference(&files(true)).map(|file| (*file).clone()).collect()
}
