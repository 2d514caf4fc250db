//! Why a pending job has not started.

/// What keeps a pending job from starting.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum PendingReason {
    /// Jobs ahead of it.
    Priority,
    /// Running jobs.
    Resources,
    /// Nodes that are not connected, or are out of service.
    NodeDown,
    /// The configuration has changed, and the job no longer fits its partition.
    PartitionConfig,
    Dependency,
    BeginTime,
    Licences,
    /// Its own reservation has not begun.
    Reservation,
    /// Its own reservation is over.
    ReservationGone,
    /// Someone else's reservation.
    NodesReserved,
    UserJobLimit,
    ArrayTaskLimit,
}

impl PendingReason {
    /// Slurm's word for it.
    pub fn reason(self) -> &'static str {
        match self {
            Self::Priority => "Priority",
            Self::Resources => "Resources",
            Self::NodeDown | Self::NodesReserved => "ReqNodeNotAvail",
            Self::PartitionConfig => "PartitionConfig",
            Self::Dependency => "Dependency",
            Self::BeginTime => "BeginTime",
            Self::Licences => "Licenses",
            Self::Reservation => "Reservation",
            Self::ReservationGone => "ReservationDeleted",
            Self::UserJobLimit => "AssocMaxJobsLimit",
            Self::ArrayTaskLimit => "JobArrayTaskLimit",
        }
    }
}
