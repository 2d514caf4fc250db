//! Settings as `ccontrol show` prints them.

use std::fmt::Display;

/// One line of [`crate::config::Config::summary`].
#[derive(Clone, Debug, PartialEq)]
pub struct Setting {
    pub key: String,
    pub value: String,
}

/// One key of a partition, formatted by the controller. A command can therefore print a key that
/// was added after the command was built.
#[derive(Clone, Debug, PartialEq)]
pub struct PartitionSetting {
    /// Slurm's name for the key, if Slurm has one.
    pub key: String,
    /// The value that `ccontrol` prints, or `None` if it leaves the key out.
    pub value: Option<String>,
    /// The value that `scontrol` prints.
    pub slurm_value: String,
}

impl PartitionSetting {
    pub(super) fn new(key: &str, value: impl Display) -> Self {
        Self { value: Some(value.to_string()), ..Self::slurm_only(key, value) }
    }

    pub(super) fn slurm_only(key: &str, value: impl Display) -> Self {
        Self { key: key.to_owned(), value: None, slurm_value: value.to_string() }
    }
}
