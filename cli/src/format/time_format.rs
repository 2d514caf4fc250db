//! `SLURM_TIME_FORMAT`: how listings show a date and time.

use std::sync::OnceLock;

use crane_model::LocalTime;
use jiff::Timestamp;
use jiff::fmt::strtime;
use jiff::tz::TimeZone;

use crate::base::dialect::Dialect;
use crate::slurm::variables::variable;

static TIME_PATTERN: OnceLock<String> = OnceLock::new();

/// Makes [`show_moment`] follow `SLURM_TIME_FORMAT`, if that is a pattern for strftime.
pub(crate) fn adopt_time_format(dialect: Dialect) {
    let pattern = variable("SLURM_TIME_FORMAT", dialect).filter(|pattern| pattern.contains('%'));
    pattern.map(|pattern| TIME_PATTERN.set(pattern));
}

pub(crate) fn show_moment(moment: Timestamp) -> String {
    let by_pattern = |pattern: &String| {
        strtime::format(pattern, &moment.to_zoned_datetime(TimeZone::system())).ok()
    };
    TIME_PATTERN.get().and_then(by_pattern).unwrap_or_else(|| LocalTime(moment).to_string())
}
