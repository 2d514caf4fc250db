//! Gives a job's trace records to its owner and to admins.

use crane_model::{JobId, JobQuery, Refusal, Trace};

use super::queries;
use crate::core::Caller;
use crate::runtime::Handle;
use crate::tracer::Found;

/// Records that cannot be read are no reason to withhold the rest of the job's story.
pub(super) async fn trace(owner: &Handle, caller: Caller, id: JobId) -> Result<Trace, Refusal> {
    let job = queries::one(owner, JobQuery::of(id), id).await?.job;
    let checked = owner.look(move |cluster| {
        cluster.check_owner(caller, &job).map(|()| (job, cluster.keeps_traces()))
    });
    let (job, keeps_traces) = checked.await??;

    let mut notices = Vec::new();
    let Found { records, is_cut } = owner.tracer.read(job).await.unwrap_or_else(|error| {
        notices.push(format!("the controller cannot read its trace records: {error:#}"));
        Found::default()
    });
    let lost = crane_trace::lost();
    for (holds, notice) in [
        (!keeps_traces, "TraceRecords is 0, so waits and launches are not recorded".to_owned()),
        (is_cut, "some waits and launches are no longer kept (see TraceRecords)".to_owned()),
        (
            lost > 0,
            format!("the controller has lost {lost} log and trace records since it started"),
        ),
    ] {
        notices.extend(holds.then_some(notice));
    }
    Ok(Trace { controller: crane_process::short_host_name(), records, notices })
}
