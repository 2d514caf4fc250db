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

#[cfg(test)]
mod tests {
    use crane_model::DeviceSet;

    use super::*;

    #[test]
    fn a_shared_file_is_denied_only_to_a_step_with_none_of_its_devices() {
        let gpus = [0, 1].map(|index| Device {
            set: DeviceSet {
                name: GPU.into(),
                model: "".into(),
                indexes: (index..index + 1).into(),
            },
            files: vec![format!("/dev/card{index}").into(), "/dev/kfd".into()],
        });
        let second = Holding { devices: vec![gpus[1].set.clone()], ..Holding::default() };
        assert_eq!(denied(&gpus, &second), [PathBuf::from("/dev/card0")]);
        assert_eq!(denied(&gpus, &Holding::default()).len(), 3);
    }
}
