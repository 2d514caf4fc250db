//! Nodes' ids, which leave room for nodes that join later.

const INDEX_BITS: u32 = 24;
const RANKS: u64 = 1 << (u64::BITS - INDEX_BITS);

/// So many of the nodes that were added last count as recent.
const RECENT: usize = 32;

/// Ids compare in the order of the configuration, which is also the order in which nodes are chosen.
/// The high bits are a rank in that order, and the low bits an index into the tables.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct NodeId(u64);

impl NodeId {
    /// Ids with even gaps between them, in order.
    pub(super) fn spaced(count: usize) -> impl Iterator<Item = Self> {
        let gap = RANKS / (count as u64 + 1);
        (0..count).map(move |index| Self::new((index as u64 + 1) * gap, index))
    }

    /// An id between two neighbours. `None` if there is no room, and all nodes need new ids.
    pub(super) fn between(before: Option<Self>, after: Option<Self>, index: usize) -> Option<Self> {
        let (low, high) = (before.map_or(0, Self::rank), after.map_or(RANKS, Self::rank));
        let is_recent = |id: Option<Self>| id.is_some_and(|id| id.index() + RECENT >= index);
        // Nodes mostly join in the order of their names, so the room is left where the next will go.
        let step = ((high - low) / 256).max(1);
        let rank = match (is_recent(before), is_recent(after)) {
            (true, false) => low + step,
            (false, true) => high - step,
            _ => low.midpoint(high),
        };
        (low < rank && rank < high).then(|| Self::new(rank, index))
    }

    pub(super) fn index(self) -> usize {
        (self.0 % (1 << INDEX_BITS)) as usize
    }

    fn new(rank: u64, index: usize) -> Self {
        Self(rank << INDEX_BITS | index as u64)
    }

    fn rank(self) -> u64 {
        self.0 >> INDEX_BITS
    }
}
