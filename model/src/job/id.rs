//! Job ids.

use std::fmt;
use std::str::FromStr;

use crate::text::{Invalid, digits, invalid};

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct JobId(pub u64);

impl fmt::Display for JobId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(f)
    }
}

impl FromStr for JobId {
    type Err = Invalid;

    fn from_str(text: &str) -> Result<Self, Invalid> {
        // Ids must fit the databases' signed 64-bit integers.
        let id = digits::<i64>(text).ok_or_else(|| invalid!("{text:?} is not a job id"))?;
        Ok(Self(id.unsigned_abs()))
    }
}
