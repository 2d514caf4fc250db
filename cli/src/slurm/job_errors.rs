//! Slurm's phrases for a refused change to a job, which scripts look for in the error output.

use crane_model::api::{ApiError, Change, ErrorClass};
use crane_model::job::JobRef;
use crane_protos::RpcError;

use crate::base::dialect::Dialect;
use crate::base::invocation::Invocation;
use crate::base::tool::Tool;

/// What scancel exits with when the job is another user's.
const DENIED: u8 = 210;

/// Shows why `change` or, with `None`, an amendment was not made, and returns the exit code. Under
/// the `s` names Slurm's phrase comes first, and Crane's reason follows if it says more.
pub(crate) fn report(
    invocation: &Invocation,
    job: &JobRef,
    change: impl Into<Option<Change>>,
    error: &anyhow::Error,
) -> u8 {
    let (Dialect::Slurm, Some(RpcError::Refused(refusal))) =
        (invocation.dialect, error.downcast_ref())
    else {
        return invocation.report_error(error);
    };
    let is_scancel = invocation.tool == Tool::Cancel;
    match phrase(refusal, change.into()) {
        Some(phrase) if is_scancel => {
            invocation.notice(format_args!("error: Kill job error on job id {job}: {phrase}"))
        }
        Some(phrase) => eprintln!("{phrase} for job {job}"),
        None => {}
    }
    match refusal.code.class() {
        ErrorClass::NotFound => 1,
        ErrorClass::Forbidden if is_scancel => invocation.report_error(error).max(DENIED),
        _ => invocation.report_error(error),
    }
}

fn phrase(refusal: &ApiError, change: Option<Change>) -> Option<&'static str> {
    Some(match (refusal.code.class(), change) {
        (ErrorClass::NotFound, _) => "Invalid job id specified",
        (ErrorClass::Forbidden, _) => "Access/permission denied",
        (ErrorClass::TooLate, Some(Change::Signal { .. })) => {
            "Job/step already completing or completed"
        }
        (ErrorClass::TooLate, _) => "Job has already finished",
        (ErrorClass::WrongState, Some(Change::Resume)) => "Job is not suspended",
        (ErrorClass::WrongState, Some(Change::Hold) | None) => "Job is no longer pending execution",
        (ErrorClass::WrongState, Some(Change::Requeue { .. }))
            if refusal.message.ends_with("pending") =>
        {
            "Job is pending execution"
        }
        (ErrorClass::Invalid, None) => return super::submit_errors::phrase(&refusal.message),
        _ => return None,
    })
}

/// Says so in Slurm's words, which pollers match, and returns the exit code.
pub(crate) fn report_unknown_job() -> u8 {
    crate::base::output::print_diagnostic("slurm_load_jobs error", "Invalid job id specified");
    1
}
