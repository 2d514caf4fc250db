//! Shows the controller's notices about a change to a job.

use crane_model::api::JobChanged;

use crate::base::invocation::Invocation;

/// Prints the controller's notices, and names any nodes that have not confirmed the change.
pub(crate) fn print_notices(invocation: &Invocation, changed: &JobChanged) {
    changed.notices.iter().for_each(|notice| invocation.notice(notice));
    if !changed.unconfirmed.0.is_empty() {
        let (job, nodes) = (changed.job, &changed.unconfirmed);
        invocation.notice(format_args!(
            "job {job}: the change is stored, but has not reached {nodes} yet; until it does, \
             the old terms hold there"
        ));
    }
}
