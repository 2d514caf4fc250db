//! A listing's position between two pages.

use crane_model::JobId;

#[derive(Clone, Debug, PartialEq)]
pub struct Cursor {
    /// The job id and run after which the next page begins.
    pub(super) after: (JobId, u32),
}

impl Cursor {
    pub fn after(job: JobId, run: u32) -> Self {
        Self { after: (job, run) }
    }
}
