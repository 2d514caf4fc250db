//! What keeps a queued job from starting, other than competition for resources.
//!
//! The scheduling pass, the start estimates and the pending reason all ask here, so they agree.

use crane_model::api::PendingReason;
use crane_model::job::Job;
use jiff::Timestamp;

use super::select::PlacementRequest;
use crate::core::authorization::Admins;
use crate::core::capacity::Capacity;
use crate::core::jobs::QueueGroup;
use crate::core::limits::Limits;
use crate::core::nodes::ResourceCounts;

#[derive(Clone, Copy)]
pub(super) struct StartRules<'a> {
    pub capacity: &'a Capacity,
    pub admins: Admins<'a>,
    pub limits: Limits<'a>,
    pub now: Timestamp,
}

impl StartRules<'_> {
    /// Whether [`Self::check`] could pass for any job of the group.
    pub(super) fn allow_group(self, group: &QueueGroup) -> bool {
        self.check_reservation(&group.sub_queue.reservation).is_ok()
            && group.owner.as_ref().is_none_or(|(uid, _)| {
                !self.limits.blocks_user(*uid) && !self.capacity.blocked_users.contains(uid)
            })
    }

    /// Whether the job's reservation, its owner and its limits let it start.
    pub(super) fn check(self, job: &Job) -> Result<(), PendingReason> {
        self.check_reservation(&job.spec.reservation)?;
        // The reservation's users or accounts may have changed since the job was admitted.
        if self.admins.denies_reservation(&self.capacity.reservations, job.owner, &job.spec) {
            return Err(PendingReason::Reservation);
        }
        if self.capacity.blocked_users.contains(&job.owner.uid) {
            return Err(PendingReason::UserLookup);
        }
        self.limits.check_start(job).map_err(|limit| limit.reason())
    }

    /// `name` is empty for a job with no reservation.
    fn check_reservation(self, name: &str) -> Result<(), PendingReason> {
        match self.capacity.reservations.get(name) {
            None if !name.is_empty() => Err(PendingReason::ReservationGone),
            Some(reservation) if !reservation.is_active(self.now) => {
                Err(PendingReason::Reservation)
            }
            _ => Ok(()),
        }
    }
}

/// Whether the job could start in this partition if no other job were running. A job that could not
/// gets no nodes set aside, so it delays nobody.
pub(super) fn check_nodes(
    request: &PlacementRequest<'_>,
    now: Timestamp,
) -> Result<(), PendingReason> {
    let fits_on = |is_allowed: &dyn Fn(_) -> bool| {
        let total = |id| if is_allowed(id) { request.total(id) } else { ResourceCounts::default() };
        request.place(request.usable_nodes(), total).is_some()
    };
    let period = request.period(now);
    if fits_on(&|id| request.is_open(id, period)) {
        Ok(())
    } else if !request.capacity.reservations.is_empty() && fits_on(&|id| request.is_usable(id)) {
        Err(PendingReason::NodesReserved)
    } else if fits_capable_nodes(request) {
        Err(PendingReason::NodeDown)
    } else if request.fits_partition() {
        Err(PendingReason::MissingCapability)
    } else {
        Err(PendingReason::PartitionConfig)
    }
}

/// Whether the job would fit if every node that has its capabilities were idle and in service.
fn fits_capable_nodes(request: &PlacementRequest<'_>) -> bool {
    let total = |id| match request.missing_capabilities(id).is_empty() {
        true => request.total(id),
        false => ResourceCounts::default(),
    };
    request.place(request.partition.nodes.iter().copied(), total).is_some()
}
