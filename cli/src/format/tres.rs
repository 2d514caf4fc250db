//! Slurm's "trackable resources": CPUs, memory, nodes and devices as one comma-separated value.

use std::collections::BTreeMap;

use crane_model::{DeviceSet, Gres, Memory, MemoryRequest, Resources, Shape, Share, Want};

use super::value::Value;

/// `gres/gpu:a100:2`.
pub(crate) fn wants<'a>(wants: impl IntoIterator<Item = &'a Want>) -> Value {
    let wants: Vec<&Want> = wants.into_iter().filter(|want| want.count > 0).collect();
    if wants.is_empty() {
        return Value::Missing("N/A");
    }
    Value::list(wants.iter().map(|want| format!("gres/{want}")))
}

/// The least that the request comes to. Memory that it leaves to the nodes is left out.
pub(crate) fn least(shape: Shape, memory: MemoryRequest, gres: &Gres) -> Resources {
    let (nodes, tasks) = (shape.least_nodes(), shape.task_count());
    let devices = gres.totals(nodes, tasks);
    let gpus = devices.iter().filter(|want| want.is_for_gpus()).map(|want| want.count);
    let gpus = gpus.fold(0, u32::saturating_add);
    let cpus = gres.cpus(tasks.saturating_mul(shape.task_cpus()), gpus);
    Resources { cpus, memory: memory.total(nodes, cpus, gpus) }
}

pub(crate) fn requested(shape: Shape, memory: MemoryRequest, gres: &Gres) -> Value {
    let nodes = shape.least_nodes();
    describe(least(shape, memory, gres), nodes as usize, gres.totals(nodes, shape.task_count()))
}

pub(crate) fn allocated(total: Resources, shares: &[&Share]) -> Value {
    if shares.is_empty() {
        return Value::shown("");
    }
    let sets = shares.iter().flat_map(|share| &share.holding.devices);
    describe(total, shares.len(), sets.map(want))
}

/// An entry for each kind that there is some of.
pub(crate) fn devices<'a>(sets: impl Iterator<Item = &'a DeviceSet>) -> Vec<String> {
    entries(sets.filter(|set| !set.indexes.is_empty()).map(want))
}

fn want(set: &DeviceSet) -> Want {
    Want { name: set.name.clone(), model: set.model.clone(), count: set.indexes.len() }
}

fn describe(total: Resources, nodes: usize, devices: impl IntoIterator<Item = Want>) -> Value {
    let memory = (total.memory > Memory(0)).then(|| format!("mem={}", total.memory));
    let basics = [Some(format!("cpu={}", total.cpus)), memory, Some(format!("node={nodes}"))];
    Value::list(basics.into_iter().flatten().chain(entries(devices)))
}

/// A typed device counts under its name as well: `gres/gpu=2,gres/gpu:a100=2`.
fn entries(devices: impl IntoIterator<Item = Want>) -> Vec<String> {
    let mut counts: BTreeMap<String, u64> = BTreeMap::new();
    for want in devices {
        for label in
            [want.name.clone()].into_iter().chain((!want.model.is_empty()).then(|| want.label()))
        {
            *counts.entry(label).or_default() += u64::from(want.count);
        }
    }
    counts.iter().map(|(label, count)| format!("gres/{label}={count}")).collect()
}
