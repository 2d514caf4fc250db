//! What commands ask of the controller, and what it answers.

use std::ffi::OsString;

use jiff::Timestamp;

use crate::{
    Cause, ConditionState, DeviceSet, Enforcement, Event, Exit, Hold, HostList, Job, JobId,
    JobSpec, JobState, Licence, Limit, Memory, NodeName, Outage, Payload, Phase, PreemptMode,
    Reservation, Resources, SignalNumber, Step, StepId, StepKey, StepSpec, SubmissionKey,
};

#[derive(Clone, Debug, PartialEq)]
pub struct JobSubmission {
    pub key: SubmissionKey,
    pub spec: JobSpec,
    pub payload: Payload,
}

#[derive(Clone, Debug, PartialEq)]
pub struct StepSubmission {
    pub key: SubmissionKey,
    pub job: JobId,
    /// The run that the caller belongs to, or `None` for the current one.
    pub run: Option<u32>,
    pub spec: StepSpec,
    pub payload: Payload,
}

/// The submission is on disk.
#[derive(Clone, Debug, PartialEq)]
pub struct Accepted {
    /// The new step, or the new job's primary step.
    pub step: StepKey,
    pub notices: Vec<String>,
}

#[derive(Clone, Debug, PartialEq)]
pub struct ChangeRequest {
    pub job: JobId,
    pub change: Change,
    /// Lets an admin raise a limit into a reservation.
    pub force: bool,
    /// With one, a retry changes nothing more.
    pub key: Option<SubmissionKey>,
}

/// The records that a [`crate::JobRef`] names. Pending array tasks get a record apart from the others.
#[derive(Clone, Debug, PartialEq)]
pub struct Selection {
    pub jobs: Vec<JobId>,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Change {
    Limit(LimitChange),
    Hold,
    Release,
    Suspend,
    Resume,
    Cancel { graceful: bool },
    CancelStep(StepId),
    Requeue { hold: bool },
    Signal { signal: SignalNumber, target: SignalTarget },
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum LimitChange {
    Set(Limit),
    /// By so many seconds.
    Extend(u32),
    Shorten(u32),
    EndAt(Timestamp),
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum SignalTarget {
    /// Every process of every crun step.
    Steps,
    /// The batch script's own process.
    Batch,
    /// Every process of the job.
    Full,
    /// Every process of one step.
    Step(StepId),
}

/// The change is on disk.
#[derive(Clone, Debug, PartialEq)]
pub struct Changed {
    /// The job just before the change.
    pub before: Job,
    /// The job as the change left it, before any supervisor acted on it.
    pub after: Job,
    pub at: Timestamp,
    /// Nodes whose supervisors do not have the change yet.
    pub unconfirmed: HostList,
    pub notices: Vec<String>,
}

/// Why the controller did not do what was asked. Nothing was changed.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Refusal {
    #[error("{0}")]
    Invalid(String),
    #[error("{0}")]
    NotFound(String),
    #[error("{0}")]
    Forbidden(String),
    /// The job is not in a state that allows it.
    #[error("{0}")]
    WrongState(String),
    /// The job has ended, or its end has begun.
    #[error("{0}")]
    TooLate(String),
    /// The controller could not read or write its store.
    #[error("{0}")]
    Failed(String),
}

/// Selects jobs. An empty list selects any; a job must pass every filter.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct JobQuery {
    /// An array's id selects all of its tasks, unless `exact` is set.
    pub ids: Vec<JobId>,
    pub exact: bool,
    pub users: Vec<u32>,
    pub names: Vec<OsString>,
    pub partitions: Vec<String>,
    pub accounts: Vec<String>,
    pub states: Vec<JobState>,
    pub nodes: HostList,
    /// Also jobs that have ended.
    pub history: bool,
    /// Leaves out jobs that ended before this.
    pub since: Option<Timestamp>,
    /// Leaves out jobs that were submitted after this.
    pub until: Option<Timestamp>,
    pub steps: StepSelection,
    pub events: bool,
    /// Also the runs before each job's last.
    pub all_runs: bool,
    /// Works out when pending jobs should start.
    pub estimates: bool,
}

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub enum StepSelection {
    #[default]
    None,
    Unfinished,
    All,
    One(StepId),
}

impl JobQuery {
    pub fn of(job: JobId) -> Self {
        Self { ids: vec![job], exact: true, history: true, ..Self::default() }
    }

    /// Applies every filter but `ids`, `history` and `since`, for which the store has indexes.
    pub fn admits(&self, job: &Job) -> bool {
        fn among<T: PartialEq>(wanted: &[T], value: &T) -> bool {
            wanted.is_empty() || wanted.contains(value)
        }
        among(&self.users, &job.owner.uid)
            && among(&self.names, &job.spec.name)
            && job.partition().split(',').any(|name| among(&self.partitions, &name.to_owned()))
            && among(&self.accounts, &job.spec.account)
            && among(&self.states, &job.state())
            && self.until.is_none_or(|until| job.submitted_at <= until)
            && (self.nodes.0.is_empty()
                || job.shares().iter().any(|share| self.nodes.0.contains(&share.node)))
    }
}

#[derive(Clone, Debug, PartialEq)]
pub struct JobReport {
    /// The controller's wall clock, against which the job's times are to be read.
    pub now: Timestamp,
    pub job: Job,
    /// Set for a pending job that is not held.
    pub waits_for: Option<Obstacle>,
    /// For a pending job, when it should start if every job ahead of it runs to its limit.
    pub expected_start: Option<Timestamp>,
    /// Set for a pending job. Higher goes first.
    pub priority: Option<i64>,
    pub steps: Vec<Step>,
    pub events: Vec<Event>,
}

/// What keeps a pending job from starting.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Obstacle {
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

impl Obstacle {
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

impl JobReport {
    /// Slurm's one-word reason for the job's state.
    pub fn reason(&self) -> &'static str {
        match (&self.job.phase, self.waits_for) {
            (Phase::Pending { hold: Some(Hold::User) }, _) => "JobHeldUser",
            (Phase::Pending { hold: Some(Hold::Admin) }, _) => "JobHeldAdmin",
            (Phase::Pending { hold: Some(Hold::RequeueLimit) }, _) => "JobHoldMaxRequeue",
            (Phase::Pending { hold: Some(Hold::LaunchFailure) }, _) => {
                "launch_failed_requeued_held"
            }
            (Phase::Pending { .. }, _)
                if self.job.spec.dependency.state() == ConditionState::Failed =>
            {
                "DependencyNeverSatisfied"
            }
            (Phase::Pending { .. }, Some(obstacle)) => obstacle.reason(),

            (Phase::Running(run), _) if !run.prologs.0.is_empty() => "Prolog",
            (Phase::Pending { .. } | Phase::Running(_), _) => "None",
            (Phase::Ended { outcome, .. }, _) => {
                match (outcome.verdict.cause, outcome.verdict.exit) {
                    _ if outcome.verdict.is_out_of_memory() => "OutOfMemory",
                    (Cause::Cancelled, _)
                        if self.job.spec.dependency.state() == ConditionState::Failed =>
                    {
                        "DependencyNeverSatisfied"
                    }
                    (Cause::Exited, Exit { code: 0, signal: 0 })
                    | (Cause::Cancelled | Cause::Requeued, _) => "None",
                    (Cause::Preempted, _) => "Preempted",
                    (Cause::Deadline, _) => "DeadLine",
                    (Cause::Exited, Exit { signal: 0, .. }) => "NonZeroExitCode",
                    (Cause::Exited, _) => "RaisedSignal",
                    (Cause::TimeLimit | Cause::StepTimeLimit, _) => "TimeLimit",
                    (Cause::LaunchFailure, _) => "JobLaunchFailure",
                    (Cause::SupervisorLost, _) => "SystemFailure",
                    (Cause::NodeFailure, _) => "NodeDown",
                }
            }
        }
    }
}

#[derive(Clone, Debug, PartialEq)]
pub struct ClusterReport {
    pub name: String,
    pub nodes: Vec<NodeReport>,
    pub partitions: Vec<PartitionReport>,
    pub reservations: Vec<Reservation>,
    pub licences: Vec<LicenceReport>,
    pub settings: Vec<Setting>,
    pub now: Timestamp,
}

/// One line of [`crate::Config::summary`].
#[derive(Clone, Debug, PartialEq)]
pub struct Setting {
    pub key: String,
    pub value: String,
}

#[derive(Clone, Debug, PartialEq)]
pub struct NodeReport {
    pub name: NodeName,
    pub connected: bool,
    pub total: Resources,
    pub allocated: Resources,
    pub devices: Vec<DeviceSet>,
    /// For each of `devices`, those that jobs hold.
    pub devices_used: Vec<DeviceSet>,
    pub features: Vec<String>,
    pub tmp_disk: Memory,
    /// It is in a reservation that has begun.
    pub reserved: bool,
    pub in_maintenance: bool,
    /// As of its last connection.
    pub enforcement: Option<Enforcement>,
    pub outage: Option<Outage>,
    /// It has yet to clear up after jobs that ended without it.
    pub clearing: bool,
}

#[derive(Clone, Debug, PartialEq)]
pub struct LicenceReport {
    pub total: Licence,
    pub used: u32,
}

#[derive(Clone, Debug, PartialEq)]
pub struct PartitionReport {
    pub name: String,
    pub is_default: bool,
    pub nodes: HostList,
    pub max_time: Limit,
    pub default_time: Limit,
    pub priority: u32,
    pub default_memory_per_cpu: Option<Memory>,
    pub max_memory_per_cpu: Option<Memory>,
    pub tier: u32,
    pub preempt_mode: PreemptMode,
    pub grace_time: std::time::Duration,
}
