//! `--wait`: the controller pushes each change, and the job's end is the command's.

use std::time::Duration;

use crane_model::{Exit, JobId, JobQuery, JobState, StepId, StepSelection};

use super::follow::Follower;
use crate::controller::Controller;
use crate::tool::{Dialect, Invocation};

/// Output files are polled, since a shared file system sends no word of a change.
const FOLLOW_PAUSE: Duration = Duration::from_millis(50);

pub(super) async fn for_job(
    invocation: &Invocation,
    controller: &Controller,
    job: JobId,
    mut follower: Option<Follower>,
    quiet: bool,
) -> anyhow::Result<u8> {
    let mut watch = controller
        .watch(JobQuery { steps: StepSelection::One(StepId::Batch), ..JobQuery::of(job) });
    let mut owes_reason = follower.is_some() && !quiet;
    let outcome = loop {
        let next = watch.next();
        tokio::pin!(next);
        let report = loop {
            tokio::select! {
                report = &mut next => break report?,
                () = tokio::time::sleep(FOLLOW_PAUSE), if follower.is_some() => follower.iter_mut().try_for_each(Follower::copy)?,
            }
        };
        let Some(report) = report else {
            invocation.notice(format_args!("lost the controller; still waiting for job {job}"));
            continue;
        };
        if std::mem::take(&mut owes_reason) && report.job.state() == JobState::Pending {
            invocation.notice(format_args!("job {job} is queued ({})", report.reason()));
        }
        if let Some(follower) = &mut follower {
            follower.learn(&report);
            follower.copy()?;
        }
        if let Some(outcome) = report.job.outcome() {
            break outcome.clone();
        }
    };

    let (state, verdict) = (outcome.state(), outcome.verdict);
    let is_news = follower.is_some()
        || (state != JobState::Completed && invocation.dialect == Dialect::Crane);
    if is_news && !quiet {
        let detail =
            if verdict.detail.is_empty() { String::new() } else { format!(": {}", verdict.detail) };
        invocation.notice(format_args!(
            "job {job} ended as {state} with exit code {}{detail}",
            verdict.exit
        ));
    }
    Ok(match verdict.exit {
        Exit { code: 0, .. } if state != JobState::Completed => 1,
        Exit { code, .. } => code,
    })
}
