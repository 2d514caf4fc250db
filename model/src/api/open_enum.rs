//! Enum values that a command can show even if they were added after the command was built.

use std::fmt;

use crate::api::PendingReason;
use crate::job::{EndReason, JobState};

/// The text for a value that this version does not know, as sent by a newer controller.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Label {
    /// Slurm's word, such as `CONFIGURING`.
    pub name: String,
    /// The short form, such as `CF`. Empty for values that have none.
    pub code: String,
    /// A phrase for use in a sentence. Empty for values that have none.
    pub description: String,
}

/// A value of an enum to which a newer controller may have added variants.
///
/// Sort, filter and decide by `value`. To show it, use the methods, which prefer the label.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct OpenEnum<T> {
    /// For an unknown value, this is its stand-in: the closest value of the first release. The
    /// stand-in for a state is final if and only if that state is.
    pub value: T,
    /// Set only for an unknown value.
    pub label: Option<Box<Label>>,
}

impl<T> From<T> for OpenEnum<T> {
    fn from(value: T) -> Self {
        Self { value, label: None }
    }
}

impl<T: Copy> OpenEnum<T> {
    /// The exact value, or `None` if this version does not know it.
    pub fn known(&self) -> Option<T> {
        self.label.is_none().then_some(self.value)
    }
}

impl OpenEnum<JobState> {
    pub fn name(&self) -> &str {
        self.label.as_ref().map_or(self.value.name(), |label| &label.name)
    }

    pub fn code(&self) -> &str {
        self.label.as_ref().map_or(self.value.code(), |label| &label.code)
    }
}

impl fmt::Display for OpenEnum<JobState> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.name())
    }
}

impl OpenEnum<PendingReason> {
    /// See [`PendingReason::reason`].
    pub fn name(&self) -> &str {
        self.label.as_ref().map_or(self.value.reason(), |label| &label.name)
    }

    /// See [`PendingReason::description`].
    pub fn description(&self) -> &str {
        self.label.as_ref().map_or(self.value.description(), |label| &label.description)
    }
}

impl OpenEnum<EndReason> {
    /// See [`EndReason::description`].
    pub fn description(&self) -> &str {
        self.label.as_ref().map_or(self.value.description(), |label| &label.description)
    }
}
