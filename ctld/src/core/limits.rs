//! Limits on numbers of jobs: `MaxSubmitJobsPerUser`, `MaxJobsPerUser` and an array's `%` throttle.
//!
//! The job table charges each record to a [`LimitUsage`], and releases the charge when the record
//! changes or leaves. Admission, the scheduler and `crane why` check that usage through [`Limits`].

use std::collections::BTreeMap;

use crane_model::api::{ApiError, ErrorCode, PendingReason};
use crane_model::config::SchedulerConfig;
use crane_model::job::{Job, JobId};

/// What one job record counts for.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) struct Charge {
    uid: u32,
    array: Option<JobId>,
    /// A pending array's record counts once for each of its tasks.
    unfinished: u32,
    running: u32,
}

impl Charge {
    pub(crate) fn of(job: &Job) -> Self {
        Self { unfinished: job.count(), running: job.run().is_some().into(), ..Self::of_start(job) }
    }

    /// What starting the job, or one of its tasks, adds to its charge.
    pub(crate) fn of_start(job: &Job) -> Self {
        let array = job.array.as_ref().map(|slice| slice.job);
        Self { uid: job.owner.uid, array, unfinished: 0, running: 1 }
    }
}

#[derive(Clone, Default)]
pub(crate) struct LimitUsage {
    unfinished_by_user: Counter<u32>,
    running_by_user: Counter<u32>,
    running_by_array: Counter<JobId>,
}

impl LimitUsage {
    pub(crate) fn charge(&mut self, charge: Charge) {
        self.add(charge, 1);
    }

    pub(crate) fn release(&mut self, charge: Charge) {
        self.add(charge, -1);
    }

    fn add(&mut self, Charge { uid, array, unfinished, running }: Charge, sign: i64) {
        self.unfinished_by_user.add(uid, sign * i64::from(unfinished));
        self.running_by_user.add(uid, sign * i64::from(running));
        if let Some(array) = array {
            self.running_by_array.add(array, sign * i64::from(running));
        }
    }
}

/// Holds no entry for a count of zero.
#[derive(Clone)]
struct Counter<K>(BTreeMap<K, u64>);

impl<K> Default for Counter<K> {
    fn default() -> Self {
        Self(BTreeMap::new())
    }
}

impl<K: Ord + Copy> Counter<K> {
    fn get(&self, key: K) -> u64 {
        self.0.get(&key).copied().unwrap_or(0)
    }

    fn add(&mut self, key: K, change: i64) {
        if change != 0 {
            let count = self.0.entry(key).or_default();
            *count = count.saturating_add_signed(change);
            if *count == 0 {
                self.0.remove(&key);
            }
        }
    }
}

/// A limit on how many jobs may run at once, as it applies to one job.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct RunningLimit {
    pub max: u32,
    scope: Scope,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
enum Scope {
    User(u32),
    Array(JobId),
}

impl RunningLimit {
    /// The pending reason of a job that waits for this limit.
    pub(crate) fn reason(self) -> PendingReason {
        match self.scope {
            Scope::User(_) => PendingReason::UserJobLimit,
            Scope::Array(_) => PendingReason::ArrayTaskLimit,
        }
    }

    /// Whether this running job counts towards the limit.
    pub(crate) fn covers(self, job: &Job) -> bool {
        match self.scope {
            Scope::User(uid) => job.owner.uid == uid,
            Scope::Array(array) => job.array_job_id() == array,
        }
    }
}

#[derive(Clone, Copy)]
pub(crate) struct Limits<'a> {
    config: &'a SchedulerConfig,
    usage: &'a LimitUsage,
    tentative: Option<&'a LimitUsage>,
}

impl<'a> Limits<'a> {
    pub(crate) fn new(config: &'a SchedulerConfig, usage: &'a LimitUsage) -> Self {
        Self { config, usage, tentative: None }
    }

    /// Also counts the jobs that a scheduling pass has chosen but not yet started.
    pub(crate) fn with_tentative(self, tentative: &'a LimitUsage) -> Self {
        Self { tentative: Some(tentative), ..self }
    }

    /// Whether the user may have `more` further unfinished jobs.
    pub(crate) fn check_submit(self, uid: u32, more: u32) -> Result<(), ApiError> {
        let has = self.usage.unfinished_by_user.get(uid);
        match self.config.max_submit_jobs_per_user {
            Some(max) if has + u64::from(more) > max.into() => Err(ApiError::new(
                ErrorCode::SubmitLimitReached,
                format!(
                    "{more} more on top of your {has} unfinished would pass MaxSubmitJobsPerUser, which is {max}"
                ),
            )),
            _ => Ok(()),
        }
    }

    /// Fails with the first limit that keeps the job from starting.
    pub(crate) fn check_start(self, job: &Job) -> Result<(), RunningLimit> {
        self.of_job(job).find(|limit| self.is_reached(*limit)).map_or(Ok(()), Err)
    }

    /// How many of the record's tasks may start now.
    pub(crate) fn startable(self, job: &Job) -> u32 {
        self.of_job(job).map(|limit| self.room(limit)).fold(job.count(), u32::min)
    }

    /// Whether no job of this user's may start, so that a pass can skip them all.
    pub(crate) fn blocks_user(self, uid: u32) -> bool {
        self.of_user(uid).is_some_and(|limit| self.is_reached(limit))
    }

    pub(crate) fn is_reached(self, limit: RunningLimit) -> bool {
        self.room(limit) == 0
    }

    fn of_user(self, uid: u32) -> Option<RunningLimit> {
        self.config.max_jobs_per_user.map(|max| RunningLimit { max, scope: Scope::User(uid) })
    }

    /// The limits that apply to the job, in order of precedence.
    fn of_job(self, job: &Job) -> impl Iterator<Item = RunningLimit> + use<> {
        let throttle = job.spec.array.as_ref().and_then(|array| array.throttle);
        let of_array =
            throttle.map(|max| RunningLimit { max, scope: Scope::Array(job.array_job_id()) });
        self.of_user(job.owner.uid).into_iter().chain(of_array)
    }

    fn room(self, limit: RunningLimit) -> u32 {
        let running = |usage: &LimitUsage| match limit.scope {
            Scope::User(uid) => usage.running_by_user.get(uid),
            Scope::Array(array) => usage.running_by_array.get(array),
        };
        let running = running(self.usage) + self.tentative.map_or(0, running);
        u64::from(limit.max).saturating_sub(running) as u32
    }
}
