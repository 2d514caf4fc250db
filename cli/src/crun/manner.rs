//! The options that only crun itself acts on.

use std::time::Duration;

use crane_model::{JobId, Mpi};

use super::mpi;

#[derive(Clone, Copy, Default)]
pub(crate) struct Manner {
    pub jobid: Option<JobId>,
    pub pty: bool,
    pub label: bool,
    pub unbuffered: bool,
    pub kill_on_bad_exit: Option<bool>,
    pub mpi: mpi::Choice,
    /// How long the other tasks may outlast the first.
    pub wait: Option<Duration>,
    pub multi_prog: bool,
    /// The place, among the job's nodes, of the step's first.
    pub relative: Option<u32>,
}

impl Manner {
    pub(super) fn mpi(&self) -> Option<Mpi> {
        if let mpi::Choice::Use(mpi) = self.mpi { Some(mpi) } else { None }
    }

    /// The other ranks of an MPI program would wait for the dead one until the time limit.
    pub(super) fn kills_on_bad_exit(&self) -> bool {
        self.kill_on_bad_exit.unwrap_or(self.mpi().is_some())
    }
}
