//! Reports errors about existing jobs in the form, and with the exit codes, of Slurm's commands.

use crane_model::api::{Change, ErrorClass};
use crane_model::job::JobRef;
use crane_protos::RpcError;

use super::error_phrases::{Action, phrase};
use crate::base::dialect::Dialect;
use crate::base::invocation::Invocation;
use crate::base::tool::Tool;

/// scancel's exit code when the job belongs to another user.
const SCANCEL_DENIED: u8 = 210;

/// Shows why `change` was not made or, with `None`, an update of other fields. Returns the exit code.
/// Under Slurm's command names, Slurm's phrase comes first, and Crane's message follows if it says more.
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
    match phrase(refusal.code, change.into().map_or(Action::Update, Action::Change)) {
        Some(phrase) if is_scancel => {
            invocation.notice(format_args!("error: Kill job error on job id {job}: {phrase}"))
        }
        Some(phrase) => eprintln!("{phrase} for job {job}"),
        None => {}
    }
    match refusal.code.class() {
        ErrorClass::NotFound => 1,
        ErrorClass::Forbidden if is_scancel => invocation.report_error(error).max(SCANCEL_DENIED),
        _ => invocation.report_error(error),
    }
}

/// Prints Slurm's line for an unknown job id, which polling scripts match. Returns the exit code.
pub(crate) fn report_unknown_job() -> u8 {
    crate::base::output::print_diagnostic("slurm_load_jobs error", "Invalid job id specified");
    1
}
