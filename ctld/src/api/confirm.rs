//! Makes a change to a job, and waits for the job's supervisors to have it.

use std::time::Duration;

use crane_model::api::{ApiError, Change, ChangeRequest, Changed, ErrorCode};
use tokio::time::{Instant, timeout_at};

use super::queries;
use crate::core::Caller;
use crate::runtime::Handle;

/// How long a connected node has to confirm before it is named as one that has not.
const PATIENCE: Duration = Duration::from_secs(5);

pub(super) async fn change(
    owner: &Handle,
    caller: Caller,
    request: ChangeRequest,
) -> Result<Changed, ApiError> {
    let ChangeRequest { job, change, .. } = request;
    let mut watch = owner.feed.subscribe([job]);
    let mut changed = owner.change(caller, request).await?;
    let (run, revision) = (changed.before.restarts, changed.after.terms.revision);
    if revision <= changed.before.terms.revision {
        return Ok(changed);
    }

    let deadline = Instant::now() + PATIENCE;
    loop {
        let (lagging, worth_waiting) =
            owner.read(move |cluster| cluster.lagging(job, run, revision)).await;
        changed.unconfirmed = lagging;
        if !worth_waiting || timeout_at(deadline, watch.next()).await.is_err() {
            break;
        }
    }
    let ending = queries::run(owner, job, run).await?.and_then(|report| report.job.run()?.ending);
    if ending.is_some_and(|ending| ending.revision < revision)
        && !matches!(change, Change::Cancel { .. })
    {
        return Err(ApiError::new(
            ErrorCode::TooLate,
            format!("too late: job {job} had begun to end before its nodes heard"),
        ));
    }
    Ok(changed)
}
