//! A submission's script and environment.

use std::collections::BTreeMap;
use std::ffi::{OsStr, OsString};
use std::os::unix::ffi::OsStrExt;

use crate::bounds::{ENVIRONMENT, SCRIPT};
use crate::text::Invalid;

/// The SHA-256 of a script or an environment. The store keeps one copy for each digest.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Digest(pub [u8; 32]);

/// The large and private parts of a submission, which no query returns.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Payload {
    /// Empty for a crun.
    pub script: OsString,
    /// `NAME=value` entries, each followed by a NUL.
    pub environment: OsString,
}

impl Payload {
    pub fn check_bounds(&self) -> Result<(), Invalid> {
        SCRIPT.check("the script", self.script.len())?;
        ENVIRONMENT.check("the environment", self.environment.len())
    }
}

/// The names and values in an environment that has the form of [`Payload::environment`].
pub fn environment_entries(environment: &OsStr) -> impl Iterator<Item = (&OsStr, &OsStr)> {
    environment.as_bytes().split(|byte| *byte == 0).filter_map(|entry| {
        let (name, value) = entry.split_at(entry.iter().position(|byte| *byte == b'=')?);
        Some((OsStr::from_bytes(name), OsStr::from_bytes(&value[1..])))
    })
}

/// The inverse of [`environment_entries`].
pub fn join_environment(variables: &BTreeMap<OsString, OsString>) -> OsString {
    let entries =
        variables.iter().map(|(name, value)| [name, OsStr::new("="), value, OsStr::new("\0")]);
    entries.flatten().collect()
}

/// The digests under which the store keeps a [`Payload`].
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct PayloadRef {
    pub script: Digest,
    pub environment: Digest,
}
