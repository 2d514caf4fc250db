//! The part of a submission that decides where it can run.

use crane_model::job::JobSpec;
use crane_model::node::Capabilities;
use crane_model::resources::{Constraint, Gres, License, Memory, MemoryRequest, TaskGeometry};
use crane_model::text::HostList;
use crane_model::warnings::SignalSpec;
use jiff::Timestamp;

/// Placement sees a job only through this type and its time limit. So two jobs with equal requests
/// fit in the same places, and the answer for one can be reused for the other.
#[derive(Clone, Copy, PartialEq)]
pub(crate) struct ResourceRequest<'a> {
    pub geometry: TaskGeometry,
    pub memory: MemoryRequest,
    pub exclusive: bool,
    pub tmp_disk: Memory,
    pub deadline: Option<Timestamp>,
    pub has_min_limit: bool,
    pub gres: &'a Gres,
    pub required_nodes: &'a HostList,
    pub excluded_nodes: &'a HostList,
    pub constraint: Option<&'a Constraint>,
    pub capabilities: Capabilities,
    pub licenses: &'a [License],
    /// Empty for none.
    pub reservation: &'a str,
    /// These decide whether the job may borrow another reservation's nodes.
    pub signals: &'a [SignalSpec],
}

impl<'a> ResourceRequest<'a> {
    pub(crate) fn of(spec: &'a JobSpec) -> Self {
        Self {
            geometry: spec.shape,
            memory: spec.memory,
            exclusive: spec.exclusive,
            tmp_disk: spec.tmp_disk,
            deadline: spec.deadline,
            has_min_limit: spec.min_limit.is_some(),
            gres: &spec.gres,
            required_nodes: &spec.required_nodes,
            excluded_nodes: &spec.excluded_nodes,
            constraint: spec.constraint.as_ref(),
            capabilities: Capabilities::needed_by_job(spec),
            licenses: &spec.licences,
            reservation: &spec.reservation,
            signals: &spec.signals,
        }
    }
}
