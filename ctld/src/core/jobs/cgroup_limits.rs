//! The CPUs, memory and devices that a node's kernel is to allow a step.

use std::collections::BTreeSet;
use std::path::PathBuf;

use crane_model::resources::{CgroupLimits, Device, GPU, NodeAllocation, ResourceIds};
use crane_model::step::Step;

use crate::core::nodes::NodeSpec;

/// `of_job` is the job's allocation on `node`, and `part` is the step's.
pub(super) fn cgroup_limits(
    node: &NodeSpec,
    of_job: &NodeAllocation,
    step: &Step,
    part: &NodeAllocation,
    max_processes: Option<u32>,
) -> CgroupLimits {
    let cpus = if step.spec.exact { &part.holding.cpus } else { &of_job.holding.cpus };
    CgroupLimits {
        node_cpus: node.total.cpus,
        job_cpus: of_job.holding.cpus.clone(),
        step_cpus: cpus.clone(),
        job_memory: Some(of_job.resources.memory).filter(|memory| memory.0 > 0),
        step_memory: Some(part.resources.memory)
            .filter(|memory| memory.0 > 0 && !step.role.is_primary()),
        max_processes,
        denied_devices: denied(&node.devices, &part.holding),
        node_gpus: node.devices.iter().filter(|one| one.set.name == GPU).cloned().collect(),
    }
}

/// The device files to deny. A file that several devices share is allowed if any of them is held.
fn denied(devices: &[Device], holding: &ResourceIds) -> Vec<PathBuf> {
    let files = |held: bool| -> BTreeSet<&PathBuf> {
        let is_held =
            |Device { set, .. }: &Device| set.indexes.without(&holding.named(&set.name)).is_empty();
        devices.iter().filter(|device| is_held(device) == held).flat_map(|one| &one.files).collect()
    };
    files(false).difference(&files(true)).map(|file| (*file).clone()).collect()
}

#[cfg(test)]
mod tests {
    use crane_model::resources::DeviceSet;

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
        let second = ResourceIds { devices: vec![gpus[1].set.clone()], ..ResourceIds::default() };
        assert_eq!(denied(&gpus, &second), [PathBuf::from("/dev/card0")]);
        assert_eq!(denied(&gpus, &ResourceIds::default()).len(), 3);
    }
}
