//! Checks a request for devices, and explains one that could never be met.

use std::collections::BTreeSet;

use crane_model::api::{ApiError, ErrorCode};
use crane_model::resources::{DeviceSet, Gres, GresRequest, MemoryRequest, TaskGeometry};

/// Completes the geometry with what the GPU options imply, and checks what does not depend on the nodes.
pub(super) fn resolve(
    gres: &mut Gres,
    geometry: &mut TaskGeometry,
    memory: MemoryRequest,
) -> Result<(), ApiError> {
    gres.resolve(geometry)?;
    if matches!(memory, MemoryRequest::PerGpu(_)) && !gres.asks_for_gpus() {
        let why = "--mem-per-gpu needs a number of GPUs (add --gpus or --gres)";
        let options = ["mem-per-gpu", "gpus", "gres"];
        return Err(ApiError::new(ErrorCode::InvalidRequest, why).with_options(options));
    }
    Ok(())
}

/// Why the devices can never be provided, and the options to see. `nodes` are the devices on each
/// node of `place`, which describes a partition or a job.
pub(super) fn shortfall(
    gres: &Gres,
    geometry: TaskGeometry,
    nodes: &[&[DeviceSet]],
    place: &str,
) -> Option<(String, &'static [&'static str])> {
    let within = place.trim_end_matches(',');
    let (least, tasks) = (geometry.min_nodes(), geometry.task_count());
    let busiest = |all: u32| {
        geometry.most_nodes.or(geometry.nodes).map_or(1, |most| all.div_ceil(most.max(1)))
    };
    let per_node = gres.per_node.iter().map(|want| {
        let options: &[&str] =
            if want.is_for_gpus() { &["gres", "gpus-per-node"] } else { &["gres"] };
        (want, want.count, want.count.saturating_mul(least), options)
    });
    let by_task = gres.gpus_by_task().map(|want| {
        let on_node = busiest(tasks)
            .max(geometry.tasks_per_node.filter(|_| geometry.tasks.is_none()).unwrap_or(1));
        let [on_node, in_all] = [on_node, tasks].map(|tasks| want.count.saturating_mul(tasks));
        (want, on_node, in_all, &["gpus-per-task"][..])
    });
    let anywhere =
        gres.gpus_anywhere().map(|want| (want, busiest(want.count), want.count, &["gpus"][..]));

    let mut needs = per_node.chain(by_task).chain(anywhere).filter(|(want, ..)| want.count > 0);
    needs.find_map(|(want, on_node, in_all, options)| {
        let (label, has): (_, Vec<u64>) =
            (want.label(), nodes.iter().map(|sets| matching(want, sets)).collect());
        let (most, all) = (has.iter().copied().max().unwrap_or(0), has.iter().sum::<u64>());
        let with_any = has.iter().filter(|count| **count > 0).count();
        let why = if most == 0 {
            format!("it needs {label}, and {place} has {}", kinds(nodes))
        } else if most < on_node.into() {
            format!("it needs {label}:{on_node} on one node, and the most in {within} is {most}")
        } else if with_any < least as usize {
            format!("it needs {least} nodes with {label}, and {place} has {with_any}")
        } else if all < in_all.into() {
            format!("it needs {label}:{in_all} in all, and {place} has {all}")
        } else {
            return None;
        };
        Some((format!("{why} (see --{})", options.join(" or --")), options))
    })
}

fn matching(want: &GresRequest, sets: &[DeviceSet]) -> u64 {
    sets.iter().filter(|set| want.is_met_by(set)).map(|set| u64::from(set.indexes.len())).sum()
}

fn kinds(nodes: &[&[DeviceSet]]) -> String {
    let labels: BTreeSet<String> = nodes.iter().copied().flatten().map(DeviceSet::label).collect();
    if labels.is_empty() {
        "no devices".to_owned()
    } else {
        format!("only {}", Vec::from_iter(labels).join(" and "))
    }
}
