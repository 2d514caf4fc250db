//! The values of cacct's time options: one time as in Slurm, or `FROM~TO` as in CraneSched.

use std::str::FromStr;

use crane_model::text::Invalid;
use jiff::Timestamp;

use crate::base::datetime::{self, Day};

#[derive(Clone, Copy)]
pub(super) enum TimeRange {
    /// One end of the period to list. The controller applies it.
    Bound(Timestamp),
    /// `FROM~TO`, where either end may be left out. The command applies it.
    Between(Option<Timestamp>, Option<Timestamp>),
}

impl TimeRange {
    pub(super) fn bound(self) -> Option<Timestamp> {
        if let Self::Bound(time) = self { Some(time) } else { None }
    }

    /// The `FROM` of a `FROM~TO`. No job that ended before it can match.
    pub(super) fn earliest(self) -> Option<Timestamp> {
        if let Self::Between(from, _) = self { from } else { None }
    }

    /// `time` is `None` for something that has not happened, such as a pending job's start.
    pub(super) fn matches(self, time: Option<Timestamp>) -> bool {
        let Self::Between(from, to) = self else { return true };
        time.is_some_and(|time| {
            // `TO` is given in whole seconds, so the range includes all of that second.
            from.is_none_or(|from| from <= time)
                && to.is_none_or(|to| time.as_second() <= to.as_second())
        })
    }

    /// For `--submit-time`, which Slurm lacks, and where a single time means `FROM~`.
    pub(super) fn parse_as_range(text: &str) -> Result<Self, Invalid> {
        let range: Self = text.parse()?;
        Ok(range.bound().map_or(range, |from| Self::Between(Some(from), None)))
    }
}

impl FromStr for TimeRange {
    type Err = Invalid;

    fn from_str(text: &str) -> Result<Self, Invalid> {
        let Some((from, to)) = text.split_once('~') else {
            return datetime::parse(text, Day::Today).map(Self::Bound);
        };
        let end = |text: &str| {
            (!text.trim().is_empty()).then(|| datetime::parse(text, Day::Today)).transpose()
        };
        match (end(from)?, end(to)?) {
            (Some(from), Some(to)) if from > to => {
                Err(Invalid(format!("{text:?} ends before it begins")))
            }
            (from, to) => Ok(Self::Between(from, to)),
        }
    }
}
