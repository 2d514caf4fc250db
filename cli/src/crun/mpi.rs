//! `--mpi`, and the gathering of the nodes' fences.

use std::collections::{BTreeMap, VecDeque};
use std::ffi::OsString;

use crane_model::{Invalid, Mpi};

pub(super) const LIST: &str = "MPI plugin types are...\n\tnone\n\tpmi2\n\tpmix";

#[derive(Clone, Copy, Default, PartialEq)]
pub(crate) enum Choice {
    #[default]
    None,
    Use(Mpi),
    List,
}

impl std::str::FromStr for Choice {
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

/// What each supervisor has given to the fences that are still open, oldest first.
#[derive(Default)]
pub(super) struct Fences(BTreeMap<usize, VecDeque<OsString>>);

impl Fences {
    pub(super) fn is_open(&self) -> bool {
        !self.0.is_empty()
    }

    /// Returns all that was given to a fence, once each of the `nodes` has reached it.
    pub(super) fn reach(&mut self, source: usize, data: OsString, nodes: u32) -> Option<OsString> {
        self.0.entry(source).or_default().push_back(data);
        if self.0.len() < nodes as usize {
            return None;
        }
        let all = self.0.values_mut().filter_map(VecDeque::pop_front).collect();
        self.0.retain(|_, given| !given.is_empty());
        Some(all)
    }
}
