//! `--mpi=list`, and PMI fences: barriers at which every node exchanges data with all the others.

use std::collections::{BTreeMap, VecDeque};
use std::ffi::OsString;

pub(super) const LIST: &str = "MPI plugin types are...\n\tnone\n\tpmi2\n\tpmix";

/// The data that each supervisor has sent for the fences that are still open, oldest first.
#[derive(Default)]
pub(super) struct Fences(BTreeMap<usize, VecDeque<OsString>>);

impl Fences {
    pub(super) fn is_open(&self) -> bool {
        !self.0.is_empty()
    }

    /// Records one node's arrival. Returns the data of all `nodes` once the last has arrived.
    pub(super) fn arrive(&mut self, source: usize, data: OsString, nodes: u32) -> Option<OsString> {
        self.0.entry(source).or_default().push_back(data);
        if self.0.len() < nodes as usize {
            return None;
        }
        let all = self.0.values_mut().filter_map(VecDeque::pop_front).collect();
        self.0.retain(|_, queue| !queue.is_empty());
        Some(all)
    }
}
