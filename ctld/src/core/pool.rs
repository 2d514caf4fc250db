//! Something that jobs share over time: a node's CPUs, memory and devices, or the seats of a licence.
//!
//! `Timestamp::MAX` stands for a moment that nobody can name, such as the end of a job with no limit.

use crane_model::JobId;
use jiff::Timestamp;

use super::stock::Stock;

#[derive(Debug)]
pub(super) struct Pool {
    pub total: Stock,
    pub allocated: Stock,
    pub tenants: Vec<Tenant>,
}

#[derive(Clone, Copy, Debug)]
pub(super) struct Tenant {
    pub job: JobId,
    pub resources: Stock,
    /// When SIGKILL will have ended it, at the latest.
    pub gone_by: Timestamp,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) struct Window {
    pub from: Timestamp,
    pub until: Timestamp,
}

/// Resources that a waiting job has been promised.
#[derive(Clone, Copy, Debug)]
pub(super) struct Claim {
    pub resources: Stock,
    pub window: Window,
}

impl Pool {
    pub(super) fn new(total: Stock) -> Self {
        Self { total, allocated: Stock::default(), tenants: Vec::new() }
    }

    pub(super) fn free(&self) -> Stock {
        let mut free = self.total;
        free -= self.allocated;
        free
    }

    /// No more is free before then than now.
    pub(super) fn eases_at(&self) -> Option<Timestamp> {
        self.tenants.iter().map(|tenant| tenant.gone_by).min()
    }

    pub(super) fn add(&mut self, tenant: Tenant) {
        self.allocated += tenant.resources;
        self.tenants.push(tenant);
    }

    pub(super) fn remove(&mut self, job: JobId) {
        self.tenants
            .extract_if(.., |tenant| tenant.job == job)
            .for_each(|tenant| self.allocated -= tenant.resources);
    }

    pub(super) fn retime(&mut self, job: JobId, gone_by: Timestamp) {
        self.tenants
            .iter_mut()
            .filter(|tenant| tenant.job == job)
            .for_each(|tenant| tenant.gone_by = gone_by);
    }

    /// What is free throughout `window`, supposing that the tenants in `absent` have gone. Others are
    /// there `now` even if they are overdue.
    pub(super) fn available(
        &self,
        window: Window,
        now: Timestamp,
        claims: &[Claim],
        absent: &dyn Fn(JobId) -> bool,
    ) -> Stock {
        let free_at = |moment: Timestamp| {
            let mut free = self.total;
            let present = self
                .tenants
                .iter()
                .filter(|tenant| (moment <= now || moment < tenant.gone_by) && !absent(tenant.job));
            present.for_each(|tenant| free -= tenant.resources);
            let in_force = claims
                .iter()
                .filter(|claim| claim.window.from <= moment && moment < claim.window.until);
            in_force.for_each(|claim| free -= claim.resources);
            free
        };
        // Less is free only where a claim begins.
        let drops = claims
            .iter()
            .map(|claim| claim.window.from)
            .filter(|from| window.from < *from && *from < window.until);
        drops.map(free_at).fold(free_at(window.from), Stock::least)
    }
}
