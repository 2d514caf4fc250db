//! Keeps an outage to a few lines of the log, however often the attempts fail and in whatever ways.

use tracing::warn;

const MOST_LINES: usize = 8;

/// Those that have been logged since things last went well.
#[derive(Default)]
pub(crate) struct Troubles(Vec<String>);

impl Troubles {
    pub(crate) fn note(&mut self, why: String) {
        if self.0.len() < MOST_LINES && !self.0.contains(&why) {
            warn!("{why}; trying again");
            self.0.push(why);
        }
    }

    pub(crate) fn clear(&mut self) {
        self.0.clear();
    }
}
