//! `SLURM_TIME_FORMAT`: how listings show a date and time.

use std::sync::OnceLock;

use crane_model::text::LocalTime;
use jiff::Timestamp;
use jiff::fmt::strtime;
use jiff::tz::TimeZone;

use crate::base::dialect::Dialect;
use crate::slurm::variables::variable;

static TIME_PATTERN: OnceLock<String> = OnceLock::new();

/// Makes [`format_datetime`] follow `SLURM_TIME_FORMAT`, if that is a pattern for strftime.
pub(crate) fn adopt_time_format(dialect: Dialect) {
    let pattern = variable("SLURM_TIME_FORMAT", dialect).filter(|pattern| pattern.contains('%'));
    pattern.map(|pattern| TIME_PATTERN.set(pattern));
}

pub(crate) fn format_datetime(time: Timestamp) -> String {
    let by_pattern = |pattern: &String| {
        strtime::format(pattern, &time.to_zoned_datetime(TimeZone::system())).ok()
    };
    TIME_PATTERN.get().and_then(by_pattern).unwrap_or_else(|| LocalTime(time).to_string())
}
