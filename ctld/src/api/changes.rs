//! Serves changes to jobs: has the core make them, and completes the answer from the store and from
//! the supervisors' confirmations.

use std::sync::Arc;

use crane_model::api::{
    ApiError, BulkChange, BulkChanged, Change, ChangeRequest, ChangeTarget, Changed, ErrorCode,
    JobChanged, TargetResults,
};
use crane_model::job::JobRef;
use crane_model::text::HostList;
use crane_quota::Permit;
use jiff::Timestamp;

use super::confirm::{Revision, confirm};
use super::stored_jobs::first_records;
use crate::core::{Caller, TargetOutcome, UserAction, summarize};
use crate::runtime::Handle;

pub(super) async fn change_job(
    event_loop: &Handle,
    caller: Caller,
    request: ChangeRequest,
) -> Result<Changed, ApiError> {
    let ChangeRequest { job, change, .. } = request;
    let mut changed = event_loop.change(caller, request).await?;
    let (run, number) = (changed.before.restarts, changed.after.terms.revision);
    if number > changed.before.terms.revision {
        for unconfirmed in confirm(event_loop, change, &[Revision { job, run, number }]).await? {
            changed.unconfirmed = unconfirmed?;
        }
    }
    Ok(changed)
}

/// `permit` is released before the wait for supervisors, which costs the controller little.
pub(super) async fn change_jobs(
    event_loop: &Handle,
    caller: Caller,
    request: BulkChange,
    permit: Option<Permit>,
) -> Result<BulkChanged, ApiError> {
    let request = Arc::new(request);
    let Some(mut outcomes) = event_loop.change_jobs(caller, request.clone()).await? else {
        return answer_retry(event_loop, caller, &request).await;
    };
    tell_ended_from_unknown(event_loop, &request.targets, &mut outcomes).await?;
    drop(permit);
    confirm_all(event_loop, request.change, &mut outcomes).await?;
    let targets = outcomes.into_iter().map(|outcome| summarize(request.change, outcome));
    Ok(BulkChanged { targets: targets.collect() })
}

/// The core holds only unfinished jobs. It takes any id below its last for a job that has ended, and
/// any task that it does not hold for one that never existed. The store knows which is true.
async fn tell_ended_from_unknown(
    event_loop: &Handle,
    targets: &[ChangeTarget],
    outcomes: &mut [TargetOutcome],
) -> Result<(), ApiError> {
    let in_doubt = targets.iter().zip(outcomes).filter_map(|(target, outcome)| {
        let [Err(error)] = &mut outcome[..] else { return None };
        let guess =
            if target.jobs.tasks.is_some() { ErrorCode::NoSuchJob } else { ErrorCode::TooLate };
        (error.code == guess).then_some((&target.jobs, error))
    });
    let in_doubt: Vec<(&JobRef, &mut ApiError)> = in_doubt.collect();
    let wanted = in_doubt.iter().map(|(wanted, _)| JobRef::clone(wanted)).collect();
    let records = first_records(event_loop, wanted).await?;
    for ((wanted, error), record) in in_doubt.into_iter().zip(records) {
        match record {
            None => *error = no_such_job(wanted),
            Some(job) if wanted.tasks.is_some() && job.outcome().is_some() => {
                *error = ApiError::new(
                    ErrorCode::TooLate,
                    format!("too late: job {} has ended", job.id),
                );
            }
            Some(_) => {}
        }
    }
    Ok(())
}

async fn confirm_all(
    event_loop: &Handle,
    change: Change,
    outcomes: &mut [TargetOutcome],
) -> Result<(), ApiError> {
    let revised = outcomes.iter_mut().flatten().filter_map(|result| {
        let applied = result.as_ref().ok()?;
        let (step, number) = (applied.step, applied.revision?);
        Some((Revision { job: step.job, run: step.run, number }, result))
    });
    let (revisions, results): (Vec<_>, Vec<_>) = revised.unzip();
    let confirmations = confirm(event_loop, change, &revisions).await?;
    for (result, confirmation) in results.into_iter().zip(confirmations) {
        match (result, confirmation) {
            (Ok(applied), Ok(nodes)) => applied.reply.unconfirmed = nodes,
            (result, Err(error)) => *result = Err(error),
            (Err(_), Ok(_)) => {}
        }
    }
    Ok(())
}

/// The first try was committed, but its answer is not stored. So each target gets one result, which
/// shows its first record as that now is.
async fn answer_retry(
    event_loop: &Handle,
    caller: Caller,
    request: &BulkChange,
) -> Result<BulkChanged, ApiError> {
    let wanted: Vec<JobRef> = request.targets.iter().map(|target| target.jobs.clone()).collect();
    let records = Arc::new(first_records(event_loop, wanted.clone()).await?);
    let permissions = event_loop.read({
        let records = records.clone();
        move |cluster| {
            let check = |job| cluster.authorize(caller, UserAction::ControlJob(job));
            records.iter().map(|job| job.as_deref().map_or(Ok(()), check)).collect::<Vec<_>>()
        }
    });
    let (permissions, at, mut targets) = (permissions.await, Timestamp::now(), Vec::new());
    for ((jobs, record), permission) in wanted.iter().zip(records.iter()).zip(permissions) {
        let record = permission.and(record.as_deref().ok_or_else(|| no_such_job(jobs)));
        let result = record.map(|job| {
            // Of several jobs, the first try may have changed only some.
            let notice = match wanted.len() == 1 && job.array.is_none() {
                true => format!("job {jobs} had been changed by an earlier try"),
                false => format!("job {jobs} was handled by an earlier try, whose answer was lost"),
            };
            let (before, after) = (job.clone(), job.clone());
            let (unconfirmed, notices) = (HostList::default(), vec![notice]);
            JobChanged::new(request.change, Changed { before, after, at, unconfirmed, notices })
        });
        targets.push(TargetResults { results: vec![result] });
    }
    Ok(BulkChanged { targets })
}

fn no_such_job(wanted: &JobRef) -> ApiError {
    ApiError::new(ErrorCode::NoSuchJob, format!("there is no job {wanted}"))
}
