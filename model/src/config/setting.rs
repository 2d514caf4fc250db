//! A setting as `ccontrol show` prints it.

/// One line of [`crate::config::Config::summary`].
#[derive(Clone, Debug, PartialEq)]
pub struct Setting {
    pub key: String,
    pub value: String,
}
