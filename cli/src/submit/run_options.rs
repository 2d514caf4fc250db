//! The options that only crun itself acts on.

use std::time::Duration;

use crane_model::job::JobId;
use crane_model::step::Mpi;
use crane_model::text::Invalid;

#[derive(Clone, Copy, Default)]
pub(crate) struct RunOptions {
    pub jobid: Option<JobId>,
    pub pty: bool,
    pub label: bool,
    pub unbuffered: bool,
    pub kill_on_bad_exit: Option<bool>,
    pub mpi: MpiChoice,
    /// How long the other tasks may run after the first task exits.
    pub wait: Option<Duration>,
    pub multi_prog: bool,
    /// The index, among the job's nodes, of the step's first node.
    pub relative: Option<u32>,
}

impl RunOptions {
    pub(crate) fn mpi(&self) -> Option<Mpi> {
        if let MpiChoice::Use(mpi) = self.mpi { Some(mpi) } else { None }
    }

    /// On by default with MPI, whose other ranks would wait for the dead rank until the time limit.
    pub(crate) fn kills_on_bad_exit(&self) -> bool {
        self.kill_on_bad_exit.unwrap_or(self.mpi().is_some())
    }
}

#[derive(Clone, Copy, Default, PartialEq)]
pub(crate) enum MpiChoice {
    #[default]
    None,
    Use(Mpi),
    List,
}

impl std::str::FromStr for MpiChoice {
    type Err = Invalid;

    fn from_str(text: &str) -> Result<Self, Invalid> {
        match text.to_ascii_lowercase().as_str() {
            // Slurm has `openmpi` as another name for none.
            "none" | "openmpi" => Ok(Self::None),
            "pmi" | "pmi1" | "pmi2" => Ok(Self::Use(Mpi::Pmi2)),
            name if name == "pmix" || name.starts_with("pmix_v") => Ok(Self::Use(Mpi::Pmix)),
            "list" => Ok(Self::List),
            _ => Err(Invalid(format!(
                "{text:?} is not a kind of MPI support (try pmix, pmi2 or none)"
            ))),
        }
    }
}
