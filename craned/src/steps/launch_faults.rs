//! Decides whether a failed launch is the node's fault. If it is, the node fails its health check, and
//! the step's result tells the controller to requeue the job.

use std::io::{self, ErrorKind};

use crane_model::job::{ExitInfo, LaunchFault};
use crane_model::step::StepKey;

use crate::node::{Node, describe_launch_failure};
use crate::spool;

/// For a failure that no job can have caused.
pub(super) fn node_failed(node: &Node, why: String) -> ExitInfo {
    node.fail_health_check(describe_launch_failure(&why));
    ExitInfo::failed_launch(LaunchFault::Node, why)
}

/// For a step that could not be recorded. A job that is already running on the node outlasts a full
/// spool, and loses only this step.
pub(super) fn spool_failed(node: &Node, step: StepKey, error: io::Error) -> ExitInfo {
    let is_full = matches!(error.kind(), ErrorKind::StorageFull | ErrorKind::QuotaExceeded);
    let is_sibling =
        |other: &StepKey| *other != step && (other.job, other.run) == (step.job, step.run);
    let is_outlasted = is_full && node.spool.steps().iter().flatten().any(is_sibling);
    let why = spool::describe_failure(error);
    node.fail_health_check(why.clone());
    let failure = ExitInfo::failed_launch(LaunchFault::Node, format!("{} {why}", node.name));
    ExitInfo { launch_fault: failure.launch_fault.filter(|_| !is_outlasted), ..failure }
}

/// Acts on the fault in a step's result, if it has one. `trial` runs only if the job might be the cause,
/// and the node is drained only if that fails too.
pub(super) async fn confirm(
    node: &Node,
    result: &mut ExitInfo,
    trial: impl Future<Output = Result<(), String>>,
) {
    let outcome = match result.launch_fault {
        None => Ok(()),
        Some(LaunchFault::Node) => Err(describe_launch_failure(&result.detail)),
        Some(LaunchFault::Unconfirmed) => trial.await,
    };
    if let Err(failure) = outcome {
        result.launch_fault = Some(LaunchFault::Node);
        node.fail_health_check(failure);
    }
}
