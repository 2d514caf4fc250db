//! `--wait`: the controller pushes each change, and the job's end is the command's.

use std::time::Duration;

use crane_model::{Exit, Hold, JobId, JobQuery, JobState, Outcome, Phase, StepId, StepSelection};

use super::follow::Follower;
use crate::base::dialect::Dialect;
use crate::base::invocation::Invocation;
use crate::client::controller::Controller;

/// Output files are polled, since a shared file system sends no word of a change.
const FOLLOW_PAUSE: Duration = Duration::from_millis(50);

/// Exits with the highest of the tasks' codes.
pub(super) async fn for_array(
    invocation: &Invocation,
    controller: Controller,
    array: JobId,
    quiet: bool,
) -> anyhow::Result<u8> {
    let query = JobQuery { ids: vec![array], history: true, ..JobQuery::default() };
    // A record of several tasks keeps its id for the last to start, so others may appear meanwhile.
    let mut awaited = vec![array];
    let mut tasks = Vec::new();
    while !awaited.is_empty() {
        for record in awaited {
            outcome(invocation, &controller, record, &mut None, quiet).await?;
        }
        tasks = controller
            .clone()
            .ask(async |client| client.query_jobs(&query).await?.all().await)
            .await?;
        let unfinished = tasks.iter().filter(|task| task.job.outcome().is_none());
        awaited = unfinished.map(|task| task.job.id).collect();
    }
    let (mut code, mut failed, mut all) = (0, 0, 0);
    for task in tasks {
        code = code.max(task.job.outcome().map_or(0, exit_code));
        failed += if task.job.state() == JobState::Completed { 0 } else { task.job.count() };
        all += task.job.count();
    }
    if failed > 0 && !quiet && invocation.dialect == Dialect::Crane {
        invocation.notice(format_args!("{failed} of array {array}'s {all} tasks did not complete"));
    }
    Ok(code)
}

pub(super) async fn for_job(
    invocation: &Invocation,
    controller: &Controller,
    job: JobId,
    mut follower: Option<Follower>,
    quiet: bool,
) -> anyhow::Result<u8> {
    let outcome = outcome(invocation, controller, job, &mut follower, quiet).await?;
    let (state, verdict) = (outcome.state(), &outcome.verdict);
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
    Ok(exit_code(&outcome))
}

fn exit_code(outcome: &Outcome) -> u8 {
    match outcome.verdict.exit {
        Exit { code: 0, .. } if outcome.state() != JobState::Completed => 1,
        Exit { code, .. } => code,
    }
}

/// Waits through every requeue.
async fn outcome(
    invocation: &Invocation,
    controller: &Controller,
    job: JobId,
    follower: &mut Option<Follower>,
    quiet: bool,
) -> anyhow::Result<Outcome> {
    let mut watch = controller
        .watch(JobQuery { steps: StepSelection::One(StepId::Batch), ..JobQuery::of(job) });
    let mut owes_reason = follower.is_some() && !quiet;
    let mut held_after = None;
    loop {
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
        if let Some(follower) = follower {
            follower.learn(&report);
            follower.copy()?;
        }
        if let Some(outcome) = report.job.outcome() {
            return Ok(outcome.clone());
        }
        let runs = report.job.restarts;
        let why = match report.job.phase {
            Phase::Pending { hold: Some(Hold::RequeueLimit) } => "has used up its requeues",
            Phase::Pending { hold: Some(Hold::LaunchFailure) } => "had a prolog fail",
            _ => continue,
        };
        if held_after.replace(runs) != Some(runs) {
            invocation.notice(format_args!("job {job} {why} and is held; still waiting for it"));
        }
    }
}
