//! `--cpu-bind`: ties a task to some of the CPUs that its step may use.

use std::fs;

use anyhow::{Context, ensure};
use crane_model::resources::IndexSet;
use crane_model::step::CpuBinding;
use nix::sched::{CpuSet, sched_getaffinity, sched_setaffinity};
use nix::unistd::Pid;

use crate::context::StepContext;

/// Call it in the task's own process, once that is in the step's cgroup.
pub(super) fn apply(context: &StepContext, rank: u32) -> anyhow::Result<()> {
    let local_id = context.local_id(rank);
    let chosen = match &context.step.program.binding {
        CpuBinding::None => return Ok(()),
        CpuBinding::Cpus => task_cpus(context, local_id, &allowed()?),
        CpuBinding::Sockets => cpus_in_same_unit(context, local_id, socket)?,
        CpuBinding::Domains => cpus_in_same_unit(context, local_id, numa_node)?,
        CpuBinding::Listed { sets } => {
            let set = sets.iter().cycle().nth(local_id as usize).context("it names no CPUs")?;
            let allowed = IndexSet::from_ranges(allowed()?.into_iter().map(|cpu| cpu..cpu + 1));
            let (cpus, outside) = (&set.cpus, set.cpus.without(&allowed));
            ensure!(outside.is_empty(), "it names CPUs {cpus}, and the step has {allowed}");
            cpus.iter().collect()
        }
    };
    let mut set = CpuSet::new();
    chosen.into_iter().try_for_each(|cpu| set.set(cpu as usize))?;
    Ok(sched_setaffinity(Pid::this(), &set)?)
}

/// The CPUs that this process may run on, by the kernel's numbers.
fn allowed() -> nix::Result<Vec<u32>> {
    let set = sched_getaffinity(Pid::this())?;
    Ok((0..CpuSet::count())
        .filter(|cpu| set.is_set(*cpu) == Ok(true))
        .map(|cpu| cpu as u32)
        .collect())
}

/// Tasks take the step's CPUs in order, and wrap around if there are too few.
fn task_cpus(context: &StepContext, local_id: u32, allowed: &[u32]) -> Vec<u32> {
    let (allocation, usable) = (context.allocation(), &context.step.fence.step_cpus);
    let count = context.step.cpus_per_task.unwrap_or(1) as usize;
    let held: Vec<u32> = allocation.holding.cpus.iter().collect();
    if held.is_empty() {
        return allowed.to_vec();
    }
    // With a cpuset, the allowed CPUs are exactly the usable ones. Without one, the node's CPU indexes
    // wrap around the host's CPUs.
    let is_pinned = usable.len() as usize == allowed.len();
    let on_host = |index: u32| {
        let among_usable = usable.iter().position(|other| other == index).filter(|_| is_pinned);
        allowed[among_usable.unwrap_or(index as usize) % allowed.len()]
    };
    (0..count).map(|nth| on_host(held[(local_id as usize * count + nth) % held.len()])).collect()
}

/// Every allowed CPU that is in the same `unit` as one of the task's own.
fn cpus_in_same_unit(
    context: &StepContext,
    local_id: u32,
    unit: fn(u32) -> Option<String>,
) -> nix::Result<Vec<u32>> {
    let mut allowed = allowed()?;
    let units: Vec<_> = task_cpus(context, local_id, &allowed).into_iter().map(unit).collect();
    allowed.retain(|cpu| units.contains(&unit(*cpu)));
    Ok(allowed)
}

fn socket(cpu: u32) -> Option<String> {
    fs::read_to_string(format!("/sys/devices/system/cpu/cpu{cpu}/topology/physical_package_id"))
        .ok()
}

/// The CPU's NUMA node, or `None` on a kernel without NUMA.
fn numa_node(cpu: u32) -> Option<String> {
    let entries = fs::read_dir(format!("/sys/devices/system/cpu/cpu{cpu}")).ok()?.flatten();
    entries.flat_map(|entry| entry.file_name().into_string()).find(|name| name.starts_with("node"))
}
