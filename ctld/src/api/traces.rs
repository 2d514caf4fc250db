//! Gives a job's trace records to its owner and to admins.

use crane_model::api::{ApiError, JobQuery, Trace};
use crane_model::job::JobId;

use super::queries;
use crate::core::{Caller, UserAction};
use crate::runtime::{Handle, JobTraces};

/// If the records cannot be read, the reply has a notice instead, and the command can still show
/// the job's events.
pub(super) async fn trace(
    event_loop: &Handle,
    caller: Caller,
    id: JobId,
) -> Result<Trace, ApiError> {
    let job = queries::one(event_loop, JobQuery::of(id), id).await?.job;
    let checked = event_loop.read(move |cluster| {
        cluster
            .authorize(caller, UserAction::ControlJob(&job))
            .map(|()| (job.clone(), cluster.keeps_traces()))
    });
    let (job, keeps_traces) = checked.await?;

    let mut notices = Vec::new();
    let JobTraces { records, is_incomplete } =
        event_loop.tracer.read(job).await.unwrap_or_else(|error| {
            notices.push(format!("the controller cannot read its trace records: {error:#}"));
            JobTraces::default()
        });
    let lost = crane_trace::lost();
    for (applies, notice) in [
        (!keeps_traces, "TraceRecords is 0, so waits and launches are not recorded".to_owned()),
        (is_incomplete, "some waits and launches are no longer kept (see TraceRecords)".to_owned()),
        (
            lost > 0,
            format!("the controller has lost {lost} log and trace records since it started"),
        ),
    ] {
        notices.extend(applies.then_some(notice));
    }
    Ok(Trace { controller: crane_process::short_host_name(), records, notices })
}
