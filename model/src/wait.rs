//! What a pending job waits for, by name. Every list is cut short, however big the cluster is.

use std::ffi::OsString;

use jiff::Timestamp;

use crate::{HostList, JobId, JobRef, JobState, Licence, Obstacle, Outage, Reservation};

/// The most items in one list, and the most jobs that one request may ask about.
pub const MOST_LISTED: usize = 8;

/// For those of the jobs asked about that are pending.
#[derive(Clone, Debug, PartialEq)]
pub struct Waits {
    pub waits: Vec<Wait>,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Wait {
    pub job: JobId,
    /// `None` if it is held.
    pub obstacle: Option<Obstacle>,
    pub expected_start: Option<Timestamp>,
    /// The job's own, while that exists.
    pub reservation: Option<Reservation>,
    /// The oldest job with its owner and name, which `singleton` waits for.
    pub namesake: Option<JobId>,
    /// The cap that it has reached, if that is the obstacle.
    pub cap: Option<Cap>,
    /// Why it no longer fits each partition that it does not.
    pub misfits: Vec<String>,
    /// Set once nothing but the cluster and other jobs keep it waiting.
    pub contest: Option<Contest>,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Cap {
    pub most: u32,
    pub filled_by: Peers,
}

/// Who else has or wants what a job needs.
#[derive(Clone, Debug, PartialEq)]
pub struct Contest {
    /// In the order of the queue.
    pub ahead: Peers,
    /// The search gave up before it came to the job, so more may be ahead.
    pub is_far_back: bool,
    /// What its nodes have too little of now. Empty if they have room.
    pub shortages: Vec<Shortage>,
    /// Of what is short, the first to end first.
    pub holders: Peers,
    /// Those that are being preempted to make room for it.
    pub victims: Peers,
    pub licences: Vec<Seats>,
    /// Nodes that it could use, and that take no work.
    pub absences: Vec<Absence>,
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
pub struct Seats {
    pub wanted: Licence,
    pub total: u32,
    pub free: u32,
    pub holders: Peers,
}

/// Nodes that are out of service for one reason.
#[derive(Clone, Debug, PartialEq)]
pub struct Absence {
    pub nodes: HostList,
    /// Without one, they are not connected or else are clearing up.
    pub outage: Option<Outage>,
    pub connected: bool,
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Peers {
    pub named: Vec<Peer>,
    pub more: u32,
}

/// Another job, as far as it matters to one that waits.
#[derive(Clone, Debug, PartialEq)]
pub struct Peer {
    pub job: JobRef,
    pub name: OsString,
    pub owner: u32,
    pub state: JobState,
    pub nodes: HostList,
    /// When it will have been killed at the latest, if it is running and has a limit.
    pub gone_by: Option<Timestamp>,
}
