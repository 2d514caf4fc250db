//! `ccontrol requeue`, the one change that also suits the finished tasks of an array.

use crane_model::{Change, Changed, Job, JobQuery, JobRef};

use crate::controller::{Controller, is_own_job};

/// Requeues each job that `wanted` names, and returns each answer.
pub(super) async fn all(
    controller: &mut Controller,
    wanted: &JobRef,
    change: Change,
) -> anyhow::Result<Vec<anyhow::Result<Changed>>> {
    if is_own_job(wanted) {
        return Ok(controller.change_all(wanted, change, false).await);
    }
    let query = JobQuery { ids: vec![wanted.job], history: true, ..JobQuery::default() };
    let jobs = controller.jobs(&query).await?.into_iter().map(|report| report.job);
    let (finished, unfinished): (Vec<Job>, Vec<Job>) =
        jobs.filter(|job| job.is_among(wanted)).partition(|job| job.outcome().is_some());

    let mut answers = Vec::new();
    if finished.is_empty() || unfinished.iter().any(|job| job.run().is_some()) {
        answers = controller.change_all(wanted, change, false).await;
    }
    for job in finished {
        answers.push(controller.change(job.id, change).await);
    }
    Ok(answers)
}
