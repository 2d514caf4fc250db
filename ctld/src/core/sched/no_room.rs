//! The requests that did not fit during a pass. Free resources only shrink during a pass, so neither
//! will their like.

use std::collections::BTreeMap;

use crane_model::job::TimeLimit;
use crane_model::resources::Memory;

use super::select::PlacementRequest;
use crate::core::partitions::PartitionId;

/// How many earlier requests of its size a request is compared with.
const MAX_COMPARED: usize = 64;

/// A partition, the numbers of nodes, tasks and CPUs for each task, and an amount of memory.
type Size = (PartitionId, Option<u32>, u32, u32, Memory);

#[derive(Default)]
pub(super) struct NoRoom<'a>(BTreeMap<Size, Vec<PlacementRequest<'a>>>);

impl<'a> NoRoom<'a> {
    pub(super) fn add(&mut self, request: PlacementRequest<'a>) {
        self.0.entry(size(&request)).or_default().push(request);
    }

    /// Whether the request is known not to fit.
    pub(super) fn covers(&self, request: &PlacementRequest<'_>) -> bool {
        let alike = self.0.get(&size(request)).into_iter().flatten();
        alike.rev().take(MAX_COMPARED).any(|other| needs_as_much(request, other))
    }
}

fn size(PlacementRequest { partition, tasks, wanted, .. }: &PlacementRequest<'_>) -> Size {
    (partition.id, tasks.nodes, tasks.tasks, tasks.task_cpus, wanted.memory.total(1, 1, 1))
}

/// Whether `request` is the same as `other`, for at least as long.
fn needs_as_much(request: &PlacementRequest<'_>, other: &PlacementRequest<'_>) -> bool {
    // With a deadline, a job with no limit gets one that may be the shorter.
    let is_comparable = request.limit != TimeLimit::Unlimited || request.wanted.deadline.is_none();
    request.wanted == other.wanted
        && (request.limit == other.limit || (request.limit > other.limit && is_comparable))
}
