//! `--cpu-bind`: ties a task to some of the CPUs that its step may use.

use std::fs;

use anyhow::{Context, ensure};
use crane_model::{Binding, Indexes};
use nix::sched::{CpuSet, sched_getaffinity, sched_setaffinity};
use nix::unistd::Pid;

use crate::launch::exec::Assignment;

/// Call it in the task's own process, once that is in the step's group.
pub(crate) fn adopt(assignment: &Assignment, rank: u32) -> anyhow::Result<()> {
    let place = assignment.place_of(rank);
    let chosen = match &assignment.step.program.binding {
        Binding::None => return Ok(()),
        Binding::Cpus => own(assignment, place, &allowed()?),
        Binding::Sockets => widened(assignment, place, socket)?,
        Binding::Domains => widened(assignment, place, domain)?,
        Binding::Listed { sets } => {
            let set = sets.iter().cycle().nth(place as usize).context("it names no CPUs")?;
            let allowed = Indexes::from_ranges(allowed()?.into_iter().map(|cpu| cpu..cpu + 1));
            let (cpus, outside) = (&set.cpus, set.cpus.without(&allowed));
            ensure!(outside.is_empty(), "it names CPUs {cpus}, and the step has {allowed}");
            cpus.iter().collect()
        }
    };
    let mut set = CpuSet::new();
    chosen.into_iter().try_for_each(|cpu| set.set(cpu as usize))?;
    Ok(sched_setaffinity(Pid::this(), &set)?)
}

/// By the host's numbers.
fn allowed() -> nix::Result<Vec<u32>> {
    let set = sched_getaffinity(Pid::this())?;
    Ok((0..CpuSet::count())
        .filter(|cpu| set.is_set(*cpu) == Ok(true))
        .map(|cpu| cpu as u32)
        .collect())
}

/// Tasks take the step's CPUs in order, and start again if there are too few.
fn own(assignment: &Assignment, place: u32, allowed: &[u32]) -> Vec<u32> {
    let (share, usable) = (assignment.share(), &assignment.step.fence.step_cpus);
    let count = assignment.step.cpus_per_task.unwrap_or(1) as usize;
    let held: Vec<u32> = share.holding.cpus.iter().collect();
    if held.is_empty() {
        return allowed.to_vec();
    }
    // A cpuset leaves just the usable CPUs. Without one, the node's are counted round the host's.
    let is_pinned = usable.len() as usize == allowed.len();
    let on_host = |index: u32| {
        let among_usable = usable.iter().position(|other| other == index).filter(|_| is_pinned);
        allowed[among_usable.unwrap_or(index as usize) % allowed.len()]
    };
    (0..count).map(|nth| on_host(held[(place as usize * count + nth) % held.len()])).collect()
}

/// Every allowed CPU that is in the same `unit` as one of the task's own.
fn widened(
    assignment: &Assignment,
    place: u32,
    unit: fn(u32) -> Option<String>,
) -> nix::Result<Vec<u32>> {
    let mut allowed = allowed()?;
    let units: Vec<_> = own(assignment, place, &allowed).into_iter().map(unit).collect();
    allowed.retain(|cpu| units.contains(&unit(*cpu)));
    Ok(allowed)
}

fn socket(cpu: u32) -> Option<String> {
    fs::read_to_string(format!("/sys/devices/system/cpu/cpu{cpu}/topology/physical_package_id"))
        .ok()
}

/// A kernel without NUMA names none.
fn domain(cpu: u32) -> Option<String> {
    let entries = fs::read_dir(format!("/sys/devices/system/cpu/cpu{cpu}")).ok()?.flatten();
    entries.flat_map(|entry| entry.file_name().into_string()).find(|name| name.starts_with("node"))
}
