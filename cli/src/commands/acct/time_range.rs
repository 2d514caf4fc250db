//! cacct's spans of time: one moment as on Slurm, or `FROM~TO` as in CraneSched.

use std::str::FromStr;

use crane_model::Invalid;
use jiff::Timestamp;

use crate::base::datetime::{self, Day};

#[derive(Clone, Copy)]
pub(super) enum Window {
    Edge(Timestamp),
    /// Either end may be open.
    Between(Option<Timestamp>, Option<Timestamp>),
}

impl Window {
    pub(super) fn edge(self) -> Option<Timestamp> {
        if let Self::Edge(moment) = self { Some(moment) } else { None }
    }

    /// Nothing that falls in a `FROM~TO` belongs to a job that ended before this.
    pub(super) fn opening(self) -> Option<Timestamp> {
        if let Self::Between(from, _) = self { from } else { None }
    }

    /// An edge is for the controller to apply. `moment` is `None` for what has not happened.
    pub(super) fn admits(self, moment: Option<Timestamp>) -> bool {
        let Self::Between(from, to) = self else { return true };
        moment.is_some_and(|moment| {
            // TO is given in whole seconds, and includes all of its own.
            from.is_none_or(|from| from <= moment)
                && to.is_none_or(|to| moment.as_second() <= to.as_second())
        })
    }

    /// For an option that Slurm lacks, where a lone moment is FROM.
    pub(super) fn onwards(text: &str) -> Result<Self, Invalid> {
        let window: Self = text.parse()?;
        Ok(window.edge().map_or(window, |from| Self::Between(Some(from), None)))
    }
}

impl FromStr for Window {
    type Err = Invalid;

    fn from_str(text: &str) -> Result<Self, Invalid> {
        let Some((from, to)) = text.split_once('~') else {
            return datetime::parse(text, Day::Today).map(Self::Edge);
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
