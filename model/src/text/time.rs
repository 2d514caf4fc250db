//! Parses and shows lengths of time and timestamps.

use std::fmt;
use std::time::Duration;

use jiff::Timestamp;
use jiff::tz::TimeZone;

use crate::text::{Invalid, digits, invalid, split_unit};

pub(crate) const MINUTE: u64 = 60;
pub(crate) const HOUR: u64 = 60 * MINUTE;
pub(crate) const DAY: u64 = 24 * HOUR;

/// Reads a number of seconds: `90`, `90s`, `5m`, `2h`, `1h30m`.
pub fn parse_seconds(text: &str) -> Result<u32, Invalid> {
    let text = text.trim();
    let seconds = digits(text)
        .or_else(|| with_units(text))
        .ok_or_else(|| invalid!("{text:?} is not a length of time (try 90, 90s, 5m or 2h)"))?;
    bounded(seconds, text)
}

pub(crate) fn bounded(seconds: u64, text: &str) -> Result<u32, Invalid> {
    seconds.try_into().map_err(|_| invalid!("{text:?} is too long (the most is 136 years)"))
}

pub(crate) fn with_units(mut text: &str) -> Option<u64> {
    let mut total: u64 = 0;
    loop {
        let (number, rest) = split_unit(text);
        let (unit, rest) = rest.split_at(rest.bytes().take_while(u8::is_ascii_alphabetic).count());
        let unit = match unit.to_ascii_lowercase().as_str() {
            "s" | "sec" | "secs" | "second" | "seconds" => 1,
            "m" | "min" | "mins" | "minute" | "minutes" => MINUTE,
            "h" | "hr" | "hrs" | "hour" | "hours" => HOUR,
            "d" | "day" | "days" => DAY,
            "w" | "week" | "weeks" => 7 * DAY,
            _ => return None,
        };
        total = total.checked_add(digits::<u64>(number)?.checked_mul(unit)?)?;
        text = rest.trim_start();
        if text.is_empty() {
            return Some(total);
        }
    }
}

/// Shows a length of time as `[D-]HH:MM:SS`, or with `{:#}` as squeue does, from `M:SS` up.
pub struct ClockTime(pub Duration);

impl fmt::Display for ClockTime {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let total = self.0.as_secs();
        let (minutes, seconds) = (total % HOUR / MINUTE, total % MINUTE);
        match (total / DAY, total % DAY / HOUR, f.alternate()) {
            (0, 0, true) => write!(f, "{minutes}:{seconds:02}"),
            (0, hours, true) => write!(f, "{hours}:{minutes:02}:{seconds:02}"),
            (0, hours, false) => write!(f, "{hours:02}:{minutes:02}:{seconds:02}"),
            (days, hours, _) => write!(f, "{days}-{hours:02}:{minutes:02}:{seconds:02}"),
        }
    }
}

/// Displays a timestamp in this host's time zone, to the second, or with `{:#}` to the millisecond.
pub struct LocalTime(pub Timestamp);

impl fmt::Display for LocalTime {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let format = if f.alternate() { "%Y-%m-%dT%H:%M:%S%.3f" } else { "%Y-%m-%dT%H:%M:%S" };
        self.0.to_zoned_datetime(TimeZone::system()).strftime(format).fmt(f)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn shows_lengths_as_slurm_does() {
        let shown = |seconds| {
            let time = ClockTime(Duration::from_secs(seconds));
            format!("{time} {time:#}")
        };
        assert_eq!(shown(65), "00:01:05 1:05");
        assert_eq!(shown(3725), "01:02:05 1:02:05");
        assert_eq!(shown(90_125), "1-01:02:05 1-01:02:05");
    }
}
