//! Node names, and the rule for the names of partitions, features and reservations.

use std::fmt;
use std::str::FromStr;
use std::sync::Arc;

use crate::text::{Invalid, invalid};

/// A node's name. It is safe as a file name and inside a host list.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct NodeName(Arc<str>);

impl NodeName {
    /// Whether this is the word `ALL`, which means every node.
    pub fn means_all(&self) -> bool {
        self.as_str().eq_ignore_ascii_case("all")
    }

    pub fn as_str(&self) -> &str {
        &self.0
    }

    /// A sort key that puts n9 before n10.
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
