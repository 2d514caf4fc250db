//! Step ids.

use std::fmt;
use std::str::FromStr;

use crate::job::JobId;
use crate::text::{Invalid, digits, invalid};

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum StepId {
    Batch,
    /// The step with no tasks that keeps a calloc job's allocation.
    Extern,
    Numbered(u32),
}

impl fmt::Display for StepId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Batch => f.write_str("batch"),
            Self::Extern => f.write_str("extern"),
            Self::Numbered(number) => number.fmt(f),
        }
    }
}

impl FromStr for StepId {
    type Err = Invalid;

    fn from_str(text: &str) -> Result<Self, Invalid> {
        let mut named = [Self::Batch, Self::Extern].into_iter();
        let named = named.find(|step| step.to_string().eq_ignore_ascii_case(text));
        named
            .or(digits(text).map(Self::Numbered))
            .ok_or_else(|| invalid!("{text:?} is not a step id"))
    }
}

/// One step of one run of a job. A message about an earlier run cannot match a later one.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct StepKey {
    pub job: JobId,
    pub run: u32,
    pub step: StepId,
}

impl fmt::Display for StepKey {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}.{}", self.job, self.step)
    }
}
