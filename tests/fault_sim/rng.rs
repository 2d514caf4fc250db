//! SplitMix64, so that a seed means the same whatever becomes of our dependencies.

use std::ops::Range;
use std::time::Duration;

pub(crate) struct Rng(pub u64);

impl Rng {
    pub(crate) fn in_range(&mut self, range: Range<u64>) -> u64 {
        self.0 = self.0.wrapping_add(0x9e37_79b9_7f4a_7c15);
        let mixed = (self.0 ^ (self.0 >> 30)).wrapping_mul(0xbf58_476d_1ce4_e5b9);
        let mixed = (mixed ^ (mixed >> 27)).wrapping_mul(0x94d0_49bb_1331_11eb);
        range.start + (mixed ^ (mixed >> 31)) % (range.end - range.start)
    }

    pub(crate) fn one_in(&mut self, odds: u64) -> bool {
        self.in_range(0..odds) == 0
    }

    pub(crate) fn pick<T: Clone>(&mut self, choices: &[T]) -> T {
        choices[self.in_range(0..choices.len() as u64) as usize].clone()
    }

    pub(crate) fn millis(&mut self, range: Range<u64>) -> Duration {
        Duration::from_micros(self.in_range(range.start * 1000..range.end * 1000))
    }
}
