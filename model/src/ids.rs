//! The names of jobs, steps, nodes and users.

use std::fmt;
use std::str::FromStr;
use std::sync::Arc;

use crate::Invalid;
use crate::text::{digits, invalid};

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
        // Databases count in signed integers.
        let id = digits::<i64>(text).ok_or_else(|| invalid!("{text:?} is not a job id"))?;
        Ok(Self(id.unsigned_abs()))
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum StepId {
    Batch,
    /// What holds a job for calloc.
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

/// A node's name. It is safe as a file name and inside a host list.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct NodeName(Arc<str>);

impl NodeName {
    /// The word that stands for every node.
    pub fn means_all(&self) -> bool {
        self.as_str().eq_ignore_ascii_case("all")
    }

    pub fn as_str(&self) -> &str {
        &self.0
    }

    /// A key by which n9 comes before n10.
    pub fn natural_order(&self) -> (String, usize, Self) {
        let stem = self.0.trim_end_matches(|letter: char| letter.is_ascii_digit());
        (stem.to_owned(), self.0.len(), self.clone())
    }
}

impl fmt::Display for NodeName {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(f)
    }
}

impl FromStr for NodeName {
    type Err = Invalid;

    fn from_str(text: &str) -> Result<Self, Invalid> {
        if is_plain_name(text) {
            Ok(Self(text.into()))
        } else {
            Err(invalid!("{text:?} is not a node name ({PLAIN_NAME})"))
        }
    }
}

pub(crate) const PLAIN_NAME: &str = "use up to 64 letters, digits, dots, dashes and underscores";

/// Whether the text may name a node, a partition, a feature or a reservation.
pub fn is_plain_name(text: &str) -> bool {
    text.len() <= 64
        && text.starts_with(|first: char| first.is_ascii_alphanumeric())
        && text
            .chars()
            .all(|character| character.is_ascii_alphanumeric() || "._-".contains(character))
}

/// Who is calling, as the kernel reported it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct User {
    pub uid: u32,
    pub gid: u32,
}

/// A random number chosen by the submitter, so that a repeated submission makes one job or step.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct SubmissionKey(pub [u8; 16]);

/// The SHA-256 of a script or an environment, under which the store holds it once.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Digest(pub [u8; 32]);
