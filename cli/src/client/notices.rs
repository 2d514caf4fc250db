//! Shows the controller's notices about a change to a job.

use crane_model::api::Changed;

use crate::base::invocation::Invocation;

/// Passes on what the controller had to add about a change that it made.
pub(crate) fn print_notices(invocation: &Invocation, changed: &Changed) {
    changed.notices.iter().for_each(|notice| invocation.notice(notice));
    if !changed.unconfirmed.0.is_empty() {
        let (job, nodes) = (changed.after.id, &changed.unconfirmed);
        invocation.notice(format_args!(
            "job {job}: the change is stored, but has not reached {nodes} yet; until it does, \
             the old terms hold there"
        ));
    }
}
