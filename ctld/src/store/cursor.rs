//! A listing's position between two pages.

use std::collections::BTreeMap;
use std::sync::Arc;

use crane_model::job::JobId;

use super::run_events::RunEvents;

#[derive(Clone, Debug, PartialEq)]
pub struct Cursor {
    /// The job id and run after which the next page begins.
    pub(super) after: (JobId, u32),
    /// Set while the listing works through the result of an index search.
    pub(super) matches: Option<Arc<Matches>>,
    pub(super) events: RunEvents,
}

impl Cursor {
    pub fn after(job: JobId, run: u32) -> Self {
        Self { after: (job, run), matches: None, events: RunEvents::default() }
    }
}

/// The ids that an index search found when a listing began. The indexes are in order of time and
/// pages are in order of id, so without this set each page would have to repeat the search.
#[derive(Debug, PartialEq)]
pub(super) struct Matches {
    /// A sparse bitmap: for each run of 64 ids, which of them matched. Even a listing of a million
    /// jobs holds less than 1 MB.
    blocks: BTreeMap<u64, u64>,
    /// The highest id at the time of the search.
    pub last_job: u64,
}

impl Matches {
    pub(super) fn new(last_job: u64) -> Self {
        Self { blocks: BTreeMap::new(), last_job }
    }

    pub(super) fn insert(&mut self, id: u64) {
        *self.blocks.entry(id / 64).or_default() |= 1 << (id % 64);
    }

    /// The ids from `first` on, in order.
    pub(super) fn starting_at(&self, first: u64) -> impl Iterator<Item = u64> {
        let ids = self.blocks.range(first / 64..).flat_map(|(block, bits)| {
            (0..64).filter(move |bit| bits >> bit & 1 == 1).map(move |bit| block * 64 + bit)
        });
        ids.filter(move |id| *id >= first)
    }
}
