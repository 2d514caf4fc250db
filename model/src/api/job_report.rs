//! A job's stored record with its place in the queue.
//!
//! It is the input from which a [`crate::api::JobInfo`] is built, and the reply of the first release's
//! RPCs. Commands use `JobInfo` instead.

use jiff::Timestamp;

use crate::api::PendingReason;
use crate::job::{ConditionState, EndReason, Event, Eviction, Exit, Hold, Job, Phase};
use crate::step::Step;

#[derive(Clone, Debug, PartialEq)]
pub struct JobReport {
    /// The controller's time when it built this. Compare the job's times with this one.
    pub now: Timestamp,
    pub job: Job,
    /// Set for a pending job that is not held.
    pub waits_for: Option<PendingReason>,
    /// For a pending job, when it should start if every job ahead of it runs to its limit.
    pub expected_start: Option<Timestamp>,
    /// Set for a pending job. Higher goes first.
    pub priority: Option<i64>,
    pub steps: Vec<Step>,
    pub events: Vec<Event>,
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
            (Phase::Pending { hold: Some(Hold::UnknownResult) }, _) => "DependencyResultUnknown",
            (Phase::Pending { .. }, _)
                if self.job.spec.dependency.state() == ConditionState::Failed =>
            {
                "DependencyNeverSatisfied"
            }
            (Phase::Pending { .. }, Some(reason)) => reason.reason(),
            (Phase::Running(run), _) if !run.prologs.0.is_empty() => "Prolog",
            _ if self.job.eviction() == Some(Eviction::Requested) => "Evicted",
            _ if self.job.eviction() == Some(Eviction::Shutdown) => "NodeShutdown",
            (Phase::Pending { .. } | Phase::Running(_), _) => "None",
            (Phase::Ended { outcome, .. }, _) => {
                match (outcome.verdict.cause, outcome.verdict.exit) {
                    _ if outcome.verdict.is_out_of_memory() => "OutOfMemory",
                    (EndReason::Cancelled, _)
                        if self.job.spec.dependency.state() == ConditionState::Failed =>
                    {
                        "DependencyNeverSatisfied"
                    }
                    (EndReason::Exited, Exit { code: 0, signal: 0 })
                    | (EndReason::Cancelled | EndReason::Requeued, _) => "None",
                    (EndReason::Preempted, _) => "Preempted",
                    (EndReason::Deadline, _) => "DeadLine",
                    (EndReason::Exited, Exit { signal: 0, .. }) => "NonZeroExitCode",
                    (EndReason::Exited, _) => "RaisedSignal",
                    (EndReason::TimeLimit | EndReason::StepTimeLimit, _) => "TimeLimit",
                    (EndReason::LaunchFailure, _) => "JobLaunchFailure",
                    (EndReason::SupervisorLost, _) => "SystemFailure",
                    (EndReason::NodeFailure, _) => "NodeDown",
                }
            }
        }
    }
}
