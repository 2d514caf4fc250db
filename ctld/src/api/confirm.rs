//! Waits for jobs' supervisors to confirm that they have a change.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use crane_model::api::{ApiError, Change, ErrorCode};
use crane_model::job::JobId;
use crane_model::text::HostList;
use tokio::time::{Instant, timeout_at};

use super::stored_jobs;
use crate::runtime::Handle;

/// The wait ends when no job has been confirmed for this long.
const CONFIRMATION_TIMEOUT: Duration = Duration::from_secs(5);

/// A revision of the run control of one run of a job.
#[derive(Clone, Copy)]
pub(super) struct Revision {
    pub job: JobId,
    pub run: u32,
    pub number: u32,
}

/// For each revision, the nodes that have not confirmed it, or an error if the job began to end before
/// its supervisors had it.
pub(super) async fn confirm(
    event_loop: &Handle,
    change: Change,
    revisions: &[Revision],
) -> Result<Vec<Result<HostList, ApiError>>, ApiError> {
    let unconfirmed = wait_for_supervisors(event_loop, revisions).await;
    // A job that ends before it hears of a cancel or a requeue has still done what was asked.
    if revisions.is_empty()
        || matches!(change, Change::Cancel { .. } | Change::RequeueGracefully { .. })
    {
        return Ok(unconfirmed.into_iter().map(Ok).collect());
    }
    let runs = revisions.iter().map(|revision| (revision.job, revision.run)).collect();
    let endings = stored_jobs::endings(event_loop, runs).await?;
    let results =
        revisions.iter().zip(unconfirmed).map(|(&Revision { job, run, number }, nodes)| {
            if endings.get(&(job, run)).is_some_and(|ending| ending.revision < number) {
                let message =
                    format!("too late: job {job} had begun to end before its nodes heard");
                return Err(ApiError::new(ErrorCode::TooLate, message));
            }
            Ok(nodes)
        });
    Ok(results.collect())
}

/// It does not wait for nodes that are disconnected. Only jobs that have changed are examined again.
async fn wait_for_supervisors(event_loop: &Handle, revisions: &[Revision]) -> Vec<HostList> {
    let mut unconfirmed = vec![HostList::default(); revisions.len()];
    // By job and index into `revisions`.
    let mut waiting: BTreeMap<(JobId, usize), Revision> =
        revisions.iter().enumerate().map(|(index, one)| ((one.job, index), *one)).collect();
    let mut changed: BTreeSet<JobId> = revisions.iter().map(|revision| revision.job).collect();
    let mut feed = event_loop.feed.subscribe(changed.iter().copied());
    let mut deadline = Instant::now() + CONFIRMATION_TIMEOUT;
    while !waiting.is_empty() {
        let of_changed =
            changed.iter().flat_map(|job| waiting.range((*job, 0)..=(*job, usize::MAX)));
        let to_check: Vec<_> = of_changed.map(|(key, revision)| (*key, *revision)).collect();
        let checked = event_loop.read(move |cluster| {
            let check = |&(key, Revision { job, run, number })| {
                (key, cluster.unconfirmed_nodes(job, run, number))
            };
            to_check.iter().map(check).collect::<Vec<((JobId, usize), _)>>()
        });
        for (key @ (_, index), (nodes, any_is_connected)) in checked.await {
            unconfirmed[index] = nodes;
            if !any_is_connected {
                waiting.remove(&key);
                deadline = Instant::now() + CONFIRMATION_TIMEOUT;
            }
        }
        if waiting.is_empty() {
            break;
        }
        let Ok(next) = timeout_at(deadline, feed.next()).await else { break };
        changed = next;
    }
    unconfirmed
}
