//! The controller's word on a step, for what never reaches a supervisor: the wait, and some ends.

use std::time::Duration;

use anyhow::bail;
use crane_model::api::{Accepted, Change, JobInfo, JobQuery, StepSelection};
use crane_model::job::{EndReason, ExitInfo, JobState};
use crane_model::step::{StepId, StepKey};
use futures_util::StreamExt;
use futures_util::stream::{LocalBoxStream, unfold};
use tokio::time::{Instant, timeout_at};

use crate::base::dialect::Dialect;
use crate::base::invocation::Invocation;
use crate::client::controller::Controller;
use crate::client::job_watch::JobWatch;
use crate::submit::Request;

/// Once the tasks are done, how long to wait for the controller to know it too, so that the next
/// command finds their CPUs free.
pub(crate) const SETTLING: Duration = Duration::from_secs(2);

pub(crate) struct Watch<'a> {
    pub step: StepKey,
    /// How the step ended.
    pub verdict: Option<ExitInfo>,
    pub controller_is_up: bool,
    pub quiet: bool,
    invocation: &'a Invocation,
    controller: Controller,
    reports: LocalBoxStream<'static, anyhow::Result<Option<JobInfo>>>,
    made_job: bool,
    was_queued: bool,
    /// When `--immediate` runs out.
    give_up: Option<Instant>,
    is_waiting: bool,
}

impl<'a> Watch<'a> {
    /// Begins by showing what there is to say of the submission.
    pub(crate) fn begin(
        invocation: &'a Invocation,
        controller: Controller,
        request: &Request,
        Accepted { step, notices }: Accepted,
        made_job: bool,
    ) -> Self {
        let notices = request.notices.iter().chain(&notices).filter(|_| !request.quiet);
        notices.for_each(|notice| invocation.notice(notice));
        let query = JobQuery { steps: StepSelection::One(step.step), ..JobQuery::of(step.job) };
        let reports = unfold(JobWatch::new(&controller, query), async |mut watch| {
            Some((watch.next().await, watch))
        });
        Self {
            step,
            verdict: None,
            controller_is_up: true,
            quiet: request.quiet,
            invocation,
            controller,
            reports: reports.boxed_local(),
            made_job,
            was_queued: false,
            give_up: request.immediate.map(|patience| Instant::now() + patience),
            is_waiting: false,
        }
    }

    /// Takes in one report, and waits for ever after the last. Dropping the future loses none.
    pub(crate) async fn advance(&mut self) -> anyhow::Result<()> {
        if self.verdict.is_some() {
            return std::future::pending().await;
        }
        let next = match self.give_up.filter(|_| self.is_waiting) {
            Some(moment) => timeout_at(moment, self.reports.next()).await,
            None => Ok(self.reports.next().await),
        };
        let Ok(report) = next else {
            self.cancel().await;
            bail!("Unable to allocate resources: Requested nodes are busy");
        };
        let report = report.transpose()?.flatten();
        self.controller_is_up = report.is_some();
        report.into_iter().for_each(|report| self.learn(&report));
        Ok(())
    }

    fn learn(&mut self, job: &JobInfo) {
        let is_queued = job.state.value == JobState::Pending;
        if std::mem::replace(&mut self.was_queued, is_queued) != is_queued && !self.quiet {
            if job.started_at.is_some() {
                let started = self.invocation.dialect.pick("started", "been allocated resources");
                self.invocation.notice(format_args!("job {} has {started}", job.id));
            } else if is_queued {
                self.announce_wait(job);
            }
        }
        let step =
            job.steps.iter().find(|step| job.step_key(step.id) == self.step && !self.made_job);
        self.is_waiting =
            is_queued || step.is_some_and(|step| step.state.value == JobState::Pending);
        let end = step.and_then(|step| step.end.as_ref()).or(job.end.as_ref());
        self.verdict = end.map(|end| ExitInfo {
            cause: end.reason.value,
            exit: end.exit,
            detail: end.detail.clone(),
            used: end.usage,
        });
    }

    fn announce_wait(&self, job: &JobInfo) {
        let (invocation, id) = (self.invocation, job.id);
        if invocation.dialect == Dialect::Crane {
            return invocation.notice(format_args!("job {id} is queued ({})", job.reason));
        }
        if job.primary_step == StepId::Extern {
            invocation.notice(format_args!("Pending job allocation {id}"));
        }
        invocation.notice(format_args!("job {id} queued and waiting for resources"));
    }

    /// Withdraws what has not started. If this fails, it ends anyway when it finds nobody waiting.
    pub(crate) async fn cancel(&mut self) {
        let change = if self.made_job {
            Change::Cancel { graceful: false }
        } else {
            Change::CancelStep(self.step.step)
        };
        self.controller.change(self.step.job, change).await.ok();
    }

    /// Says why a supervisor was never heard to finish.
    pub(crate) fn explain_loss(&self) {
        let what = if self.made_job {
            format!("job {}", self.step.job)
        } else {
            format!("step {}", self.step)
        };
        self.invocation.notice(match &self.verdict {
            Some(ExitInfo { detail, .. }) if !detail.is_empty() => {
                format!("{what} failed: {detail}")
            }
            Some(ExitInfo { cause: EndReason::Cancelled, .. }) => format!("{what} was cancelled"),
            Some(_) => format!("{what} ended before all of its tasks started"),
            None => format!("lost a supervisor of {what}"),
        });
    }
}
