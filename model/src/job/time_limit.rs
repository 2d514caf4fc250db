//! Time limits, in the forms that `--time` accepts.

use std::fmt;
use std::time::Duration;

use jiff::Timestamp;

use crate::text::{ClockTime, DAY, HOUR, Invalid, MINUTE, bounded, digits, invalid, with_units};

/// How long a job or a step may run, to the second. Every finite limit is less than `Unlimited`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum TimeLimit {
    Seconds(u32),
    Unlimited,
}

/// Whether the seconds in one of Slurm's time formats are kept, or rounded up to a minute as Slurm
/// does.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Rounding {
    Exact,
    UpToMinute,
}

impl TimeLimit {
    pub fn parse(text: &str, rounding: Rounding) -> Result<Self, Invalid> {
        let text = text.trim();
        if ["unlimited", "infinite", "-1"].iter().any(|word| text.eq_ignore_ascii_case(word)) {
            return Ok(Self::Unlimited);
        }
        let rounded = |seconds: u64| match rounding {
            Rounding::Exact => seconds,
            Rounding::UpToMinute => seconds.next_multiple_of(MINUTE),
        };
        let seconds =
            slurm_form(text).map(rounded).or_else(|| with_units(text)).ok_or_else(|| {
                invalid!(
                    "{text:?} is not a time (try 5 for minutes, 90s, 2h, 1:30:00 or 2-12:00:00)"
                )
            })?;
        match bounded(seconds, text)? {
            0 => Ok(Self::Unlimited),
            seconds => Ok(Self::Seconds(seconds)),
        }
    }

    /// When the limit is reached, counted from `start`. `Timestamp::MAX` means never.
    pub fn after(self, start: Timestamp) -> Timestamp {
        self.duration().and_then(|length| start.checked_add(length).ok()).unwrap_or(Timestamp::MAX)
    }

    /// The whole seconds from `start` to `end`, and at least one.
    pub fn between(start: Timestamp, end: Timestamp) -> Self {
        u32::try_from(end.duration_since(start).as_secs().max(1))
            .map_or(Self::Unlimited, Self::Seconds)
    }

    pub fn duration(self) -> Option<Duration> {
        match self {
            Self::Seconds(seconds) => Some(Duration::from_secs(seconds.into())),
            Self::Unlimited => None,
        }
    }
}

impl fmt::Display for TimeLimit {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.duration() {
            Some(duration) => ClockTime(duration).fmt(f),
            None => f.write_str("UNLIMITED"),
        }
    }
}

/// `M`, `M:S`, `H:M:S`, `D-`, `D-H`, `D-H:M` or `D-H:M:S`.
fn slurm_form(text: &str) -> Option<u64> {
    let number = |text: &str| digits::<u32>(text).map(u64::from);
    let (days, clock) = match text.split_once('-') {
        Some((days, "")) => (Some(number(days)?), "0"),
        Some((days, clock)) => (Some(number(days)?), clock),
        None => (None, text),
    };
    let fields: Vec<u64> = clock.split(':').map(number).collect::<Option<_>>()?;
    let units: &[u64] = match (days, fields.len()) {
        (None, 1 | 2) => &[MINUTE, 1],
        (_, 1..=3) => &[HOUR, MINUTE, 1],
        _ => return None,
    };
    let clock: u64 = fields.iter().zip(units).map(|(field, unit)| field * unit).sum();
    Some(days.unwrap_or(0) * DAY + clock)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn limits_are_exact_unless_slurm_would_round_them() {
        for (text, exact, rounded) in [
            ("5", 300, 300),
            ("0:01", 1, 60),
            ("1:30", 90, 120),
            ("1:00:00", 3600, 3600),
            ("1-", 86_400, 86_400),
            ("1-2", 93_600, 93_600),
            ("0-00:30", 1800, 1800),
            ("1-2:3:4", 93_784, 93_840),
            ("90s", 90, 90),
            (" 5M ", 300, 300),
            ("1h 30min", 5400, 5400),
        ] {
            assert_eq!(
                TimeLimit::parse(text, Rounding::Exact),
                Ok(TimeLimit::Seconds(exact)),
                "{text}"
            );
            assert_eq!(
                TimeLimit::parse(text, Rounding::UpToMinute),
                Ok(TimeLimit::Seconds(rounded))
            );
        }
    }

    #[test]
    fn zero_means_no_limit() {
        for text in ["0", "0:00", "-1", "UNLIMITED", "infinite"] {
            assert_eq!(TimeLimit::parse(text, Rounding::Exact), Ok(TimeLimit::Unlimited));
        }
    }

    #[test]
    fn refuses_what_is_not_a_time() {
        for text in ["", "1.5", "1:2:3:4", "5x", "+5", "-5", "1-2-3", "1::2", "s", "999999999"] {
            assert!(TimeLimit::parse(text, Rounding::UpToMinute).is_err(), "{text}");
        }
    }
}
