//! Tells a task, and the GPU runtimes in it, which GPUs are its own.

use std::ops::Range;
use std::path::Path;

use crane_model::resources::{Device, GPU, GresRequest, IndexSet, MemoryRequest, ResourceIds};
use crane_model::step::StepRole;
use crane_model::wire::StepLaunch;
use nix::errno::Errno;
use nix::unistd::{AccessFlags, access};

use super::variables::{BARE, BOTH, CRANE, SLURM, Variables};
use crate::context::StepContext;

/// For a task, call it in the task's own process, inside its cgroup.
pub(super) fn describe(variables: &mut Variables, context: &StepContext, rank: Option<u32>) {
    let (step, allocation) = (&context.step, context.allocation());
    let in_step = matches!(step.role, StepRole::PrimaryCrun | StepRole::Common);
    describe_request(variables, step, in_step);

    let job_allocation =
        step.job.shares.iter().find(|job_allocation| job_allocation.node == allocation.node);
    let of_job =
        job_allocation.map(|job_allocation| job_allocation.holding.named(GPU)).unwrap_or_default();
    let of_step = allocation.holding.named(GPU);
    let listed = |gpus: &IndexSet| (!gpus.is_empty()).then(|| list(gpus.iter()));
    variables.set_or_unset(BOTH, &["JOB_GPUS"], listed(&of_job));
    variables.set_or_unset(BOTH, &["STEP_GPUS"], listed(&of_step).filter(|_| in_step));
    variables.set_or_unset(BOTH, &["GPUS_ON_NODE"], Some(of_step.len()).filter(|count| *count > 0));

    let on_node = &step.fence.node_gpus;
    // calloc's command has no rank, and does not run on the node.
    let Some(rank) = rank.filter(|_| !on_node.is_empty()) else { return };
    let own = if in_step {
        of_task(step, &allocation.holding, context.local_id(rank), allocation.tasks)
    } else {
        of_step.iter().collect()
    };
    let [cuda, rocm] = visible(on_node, &own, is_denied);
    variables.set(BARE, &["CUDA_VISIBLE_DEVICES"], cuda);
    variables.set(BARE, &["ROCR_VISIBLE_DEVICES"], rocm);
    // These would filter the list a second time, by the submitter's numbers.
    variables.unset(BARE, &["HIP_VISIBLE_DEVICES", "GPU_DEVICE_ORDINAL"]);
    // By default CUDA numbers the fastest first, which would mix up a node's types.
    variables.set(BARE, &["CUDA_DEVICE_ORDER"], "PCI_BUS_ID");
}

fn describe_request(variables: &mut Variables, step: &StepLaunch, in_step: bool) {
    let job = &step.job;
    let gres = if in_step && step.gres.asks_for_gpus() { &step.gres } else { &job.gres };
    let as_typed = |request: &GresRequest| request.to_string().replacen("gpu:", "", 1);
    let per_node =
        job.gres.per_node.iter().filter(|request| request.is_for_gpus() && request.count > 0);
    let per_node = Some(list(per_node.map(as_typed))).filter(|text| !text.is_empty());
    let total = step.job_gpus();
    let per_gpu =
        if let MemoryRequest::PerGpu(memory) = job.memory { Some(memory.0) } else { None };
    variables.set_or_unset(CRANE, &["GPUS"], Some(total).filter(|total| *total > 0));
    variables.set_or_unset(SLURM, &["GPUS"], job.gres.gpus.as_ref().map(as_typed));
    variables.set_or_unset(BOTH, &["GPUS_PER_NODE"], per_node);
    variables.set_or_unset(BOTH, &["GPUS_PER_TASK"], gres.gpus_per_task.as_ref().map(as_typed));
    variables.set_or_unset(BOTH, &["NTASKS_PER_GPU"], gres.tasks_per_gpu);
    variables.set_or_unset(BOTH, &["CPUS_PER_GPU"], gres.cpus_per_gpu);
    variables.set_or_unset(BOTH, &["MEM_PER_GPU"], per_gpu);
}

/// The GPUs of one of the step's `tasks` on this node.
fn of_task(step: &StepLaunch, ids: &ResourceIds, local_id: u32, tasks: u32) -> Vec<u32> {
    let part = |gpus: IndexSet, range: Range<u64>| {
        gpus.iter().take(range.end as usize).skip(range.start as usize).collect()
    };
    let (gpus, local_id) = (ids.named(GPU), u64::from(local_id));
    let gres = if step.gres.is_unstated() { &step.job.gres } else { &step.gres };
    if let Some(request) = &step.gres.gpus_per_task {
        // An exclusive job also holds GPUs of types that it did not ask for.
        let sets = ids.devices.iter().filter(|set| request.is_met_by(set));
        let gpus = sets.fold(IndexSet::default(), |all, set| all.union(&set.indexes));
        part(gpus, local_id * u64::from(request.count)..(local_id + 1) * u64::from(request.count))
    } else if gres.tasks_per_gpu.is_some() {
        let boundary = |local_id: u64| local_id * u64::from(gpus.len()) / u64::from(tasks.max(1));
        let range = boundary(local_id)..boundary(local_id + 1).max(boundary(local_id) + 1);
        part(gpus, range)
    } else {
        gpus.iter().collect()
    }
}

/// The values for CUDA and for ROCm. Both count only the GPUs that the process can open.
fn visible(on_node: &[Device], own: &[u32], is_denied: impl Fn(&Path) -> bool) -> [String; 2] {
    let is_own = |gpu: &Device| {
        !gpu.files.is_empty() && gpu.set.indexes.iter().any(|index| own.contains(&index))
    };
    let hidden: Vec<u32> = (on_node.iter())
        .filter(|gpu| !is_own(gpu) && gpu.files.iter().any(|file| is_denied(file)))
        .flat_map(|gpu| gpu.set.indexes.iter())
        .collect();
    let number = |index: &u32| index - hidden.iter().filter(|other| *other < index).count() as u32;
    let numbers = list(own.iter().map(number));
    // HIP reads CUDA's variable too, and applies it to the GPUs that ROCm's variable selects.
    let is_amd = |gpu: &Device| gpu.files.first().is_some_and(|file| file.starts_with("/dev/dri"));
    let for_hip = on_node.iter().all(is_amd).then(|| list(0..own.len()));
    [for_hip.unwrap_or_else(|| numbers.clone()), numbers]
}

/// `access` applies the cgroup's device rules, and does not wake the driver as `open` would.
fn is_denied(file: &Path) -> bool {
    matches!(access(file, AccessFlags::R_OK), Err(Errno::EPERM | Errno::EACCES))
}

fn list(items: impl Iterator<Item = impl ToString>) -> String {
    items.map(|item| item.to_string()).collect::<Vec<_>>().join(",")
}

#[cfg(test)]
mod tests {
    use crane_model::resources::DeviceSet;

    use super::*;

    fn four(prefix: &str) -> [Device; 4] {
        [0, 1, 2, 3].map(|index| Device {
            set: DeviceSet {
                name: GPU.into(),
                model: "".into(),
                indexes: (index..index + 1).into(),
            },
            files: vec![format!("{prefix}{index}").into()],
        })
    }

    #[test]
    fn gpus_are_numbered_among_those_that_can_be_opened() {
        let gpus = four("/dev/nvidia");
        let even = |file: &Path| file.ends_with("nvidia0") || file.ends_with("nvidia2");
        assert_eq!(visible(&gpus, &[1, 3], |_| false), ["1,3", "1,3"]);
        assert_eq!(visible(&gpus, &[1, 3], even), ["0,1", "0,1"]);
        assert_eq!(visible(&gpus, &[3], even), ["1", "1"]);
        assert_eq!(visible(&gpus, &[], |_| true), ["", ""]);
    }

    #[test]
    fn on_amd_cards_cudas_variable_counts_within_rocms() {
        assert_eq!(visible(&four("/dev/dri/renderD13"), &[2, 3], |_| false), ["0,1", "2,3"]);
    }
}
