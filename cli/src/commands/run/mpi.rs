//! `--mpi`, and the gathering of the nodes' fences.

use std::collections::{BTreeMap, VecDeque};
use std::ffi::OsString;

pub(super) const LIST: &str = "MPI plugin types are...\n\tnone\n\tpmi2\n\tpmix";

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
