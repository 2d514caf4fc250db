//! The options that only crun itself acts on.

use std::time::Duration;

use crane_model::JobId;

#[derive(Clone, Copy, Default)]
pub(crate) struct Manner {
    pub jobid: Option<JobId>,
    pub pty: bool,
    pub label: bool,
    pub unbuffered: bool,
    pub kills_on_bad_exit: bool,
    /// How long the other tasks may outlast the first.
    pub wait: Option<Duration>,
    pub multi_prog: bool,
    /// The place, among the job's nodes, of the step's first.
    pub relative: Option<u32>,
}
