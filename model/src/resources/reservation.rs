//! Advance reservations: nodes set aside for some users, or for maintenance.

use std::time::Duration;

use jiff::Timestamp;

use crate::job::{JobSpec, TimeLimit};
use crate::text::HostList;
use crate::warnings::SignalSpec;

#[derive(Clone, Debug, PartialEq)]
pub struct Reservation {
    pub name: String,
    pub start: Timestamp,
    pub duration: TimeLimit,
    pub nodes: HostList,
    pub users: Vec<u32>,
    pub accounts: Vec<String>,
    /// `Flags=MAINT`: it may overlap other reservations and running jobs.
    pub maintenance: bool,
    /// `Flags=IGNORE_JOBS`: it may overlap running jobs.
    pub ignores_jobs: bool,
    /// How long the reservation's jobs may wait for an outside job (one with `--signal=R:`) to
    /// leave its nodes. `None` allows no outside jobs.
    pub max_start_delay: Option<Duration>,
}

impl Reservation {
    /// `Timestamp::MAX` if the duration is unlimited.
    pub fn end(&self) -> Timestamp {
        self.duration.after(self.start)
    }

    pub fn overlaps(&self, from: Timestamp, until: Timestamp) -> bool {
        from < self.end() && self.start < until
    }

    pub fn is_active(&self, now: Timestamp) -> bool {
        (self.start..self.end()).contains(&now)
    }

    /// With both users and accounts listed, a job must match both, as on Slurm.
    pub fn admits(&self, uid: u32, account: &String) -> bool {
        let is_listed = !self.users.is_empty() || !self.accounts.is_empty();
        is_listed
            && (self.users.is_empty() || self.users.contains(&uid))
            && (self.accounts.is_empty() || self.accounts.contains(account))
    }

    /// Whether an outside job may use the reserved nodes until one of the reservation's jobs needs
    /// them.
    pub fn lends_to(&self, job: &JobSpec) -> bool {
        self.lends_to_warned(&job.signals)
    }

    /// As [`Self::lends_to`], for a job that has these warnings.
    pub fn lends_to_warned(&self, signals: &[SignalSpec]) -> bool {
        signals.iter().any(|spec| spec.overlaps_reservation)
            && signals.iter().all(|spec| Some(spec.lead.duration()) <= self.max_start_delay)
    }
}
