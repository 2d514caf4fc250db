//! Keeps an outage to a few lines of the log, however many retries fail.

use tracing::warn;

const MAX_LINES: usize = 8;

/// The errors that have been logged since the last success.
#[derive(Default)]
pub(super) struct LogDedup(Vec<String>);

impl LogDedup {
    pub(super) fn warn(&mut self, why: String) {
        if self.0.len() < MAX_LINES && !self.0.contains(&why) {
            warn!("{why}; trying again");
            self.0.push(why);
        }
    }

    pub(super) fn clear(&mut self) {
        self.0.clear();
    }
}
