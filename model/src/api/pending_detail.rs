//! What a pending job waits for, by name. Every list is cut short, however big the cluster is.

use std::ffi::OsString;

use jiff::Timestamp;

use crate::api::PendingReason;
use crate::job::{JobId, JobRef, JobState};
use crate::node::DownReason;
use crate::resources::{License, Reservation};
use crate::text::HostList;

/// The most items in one list, and the most jobs that one request may ask about.
pub const MAX_LISTED: usize = 8;

/// For those of the jobs asked about that are pending.
#[derive(Clone, Debug, PartialEq)]
pub struct PendingDetails {
    pub waits: Vec<PendingDetail>,
}

#[derive(Clone, Debug, PartialEq)]
pub struct PendingDetail {
    pub job: JobId,
    /// `None` if it is held.
    pub obstacle: Option<PendingReason>,
    pub expected_start: Option<Timestamp>,
    /// The job's own, while that exists.
    pub reservation: Option<Reservation>,
    /// The oldest job with its owner and name, which `singleton` waits for.
    pub namesake: Option<JobId>,
    /// The cap that it has reached, if that is the obstacle.
    pub cap: Option<ReachedLimit>,
    /// Why it no longer fits each partition that it does not.
    pub misfits: Vec<String>,
    /// Set once nothing but the cluster and other jobs keep it waiting.
    pub contest: Option<Contention>,
}

#[derive(Clone, Debug, PartialEq)]
pub struct ReachedLimit {
    pub most: u32,
    pub filled_by: RelatedJobs,
}

/// Who else has or wants what a job needs.
#[derive(Clone, Debug, PartialEq)]
pub struct Contention {
    /// In the order of the queue.
    pub ahead: RelatedJobs,
    /// The search gave up before it came to the job, so more may be ahead.
    pub is_far_back: bool,
    /// What its nodes have too little of now. Empty if they have room.
    pub shortages: Vec<Shortage>,
    /// Of what is short, the first to end first.
    pub holders: RelatedJobs,
    /// Those that are being preempted to make room for it.
    pub victims: RelatedJobs,
    pub licences: Vec<LicenseUsage>,
    /// Nodes that it could use, and that take no work.
    pub absences: Vec<UnavailableNodes>,
    /// Others' reservations that keep it off nodes.
    pub reservations: Vec<Reservation>,
    /// How many absences and reservations were left out.
    pub more_absences: u32,
    pub more_reservations: u32,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Shortage {
    Cpus,
    Memory,
    Devices,
    /// There is enough of each, but not on the same nodes.
    Room,
}

/// A licence that a job asks for, and has to wait for.
#[derive(Clone, Debug, PartialEq)]
pub struct LicenseUsage {
    pub wanted: License,
    pub total: u32,
    pub free: u32,
    pub holders: RelatedJobs,
}

/// Nodes that are out of service for one reason.
#[derive(Clone, Debug, PartialEq)]
pub struct UnavailableNodes {
    pub nodes: HostList,
    /// Without one, they are not connected or else are clearing up.
    pub outage: Option<DownReason>,
    pub connected: bool,
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct RelatedJobs {
    pub named: Vec<RelatedJob>,
    pub more: u32,
}

/// Another job, as far as it matters to one that waits.
#[derive(Clone, Debug, PartialEq)]
pub struct RelatedJob {
    pub job: JobRef,
    pub name: OsString,
    pub owner: u32,
    pub state: JobState,
    pub nodes: HostList,
    /// When it will have been killed at the latest, if it is running and has a limit.
    pub gone_by: Option<Timestamp>,
}
