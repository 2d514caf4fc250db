//! How much one user may bring. The commands check these first, and the controller again, since a
//! client may speak gRPC by itself. docs/limits.md lists them.

use std::ffi::OsStr;
use std::fmt::Display;
use std::fs::File;
use std::io::{self, Read};
use std::path::Path;

#[allow(deprecated)]
pub use crate::compat::bounds::{HIGHEST_COUNT, WIDEST_COLUMN};
use crate::text::{Invalid, invalid};

pub const SCRIPT: Bound = Bound::bytes(16 << 20);
pub const DIRECTIVES: Bound = Bound::of(1_000, "directives");
/// Of all the directives in a script.
pub const DIRECTIVE_TEXT: Bound = Bound::bytes(1 << 20);
pub const ENVIRONMENT: Bound = Bound::bytes(4 << 20);
/// What Linux allows by default.
pub const COMMAND_LINE: Bound = Bound::bytes(2 << 20);
/// Of a job, an account, a partition and the like.
pub const NAME: Bound = Bound::bytes(4 << 10);
/// `PATH_MAX`.
pub const PATH: Bound = Bound::bytes(4 << 10);
pub const COMMENT: Bound = Bound::bytes(64 << 10);
/// A list of hosts, a configuration or another file that is read whole.
pub const FILE: Bound = Bound::bytes(16 << 20);

/// Numbered from 0. Slurm's `MaxArraySize` can be set no higher.
pub const ARRAY_TASKS: Bound = Bound::of(4_000_001, "array tasks");
pub const HOST_NAMES: Bound = Bound::of(100_000, "host names");
pub const WARNINGS: Bound = Bound::of(64, "warnings");
pub const CONDITIONS: Bound = Bound::of(10_000, "conditions");
pub const DEVICE_REQUESTS: Bound = Bound::of(64, "entries");
/// Of one job. Slurm's `MaxStepCount` is as high, and counts those that have ended too.
pub const STEPS: Bound = Bound::of(40_000, "unfinished steps");
/// Of nodes, tasks, CPUs and the like, as an option gives it.
pub const MAX_COUNT: u32 = 10_000_000;
/// Of a listing's column. A greater width counts as this.
pub const MAX_COLUMN_WIDTH: usize = 4096;

/// The job references in one bulk change. The commands send a longer list in several requests.
pub const CHANGE_TARGETS: Bound = Bound::of(100_000, "entries");
/// One request, apart from its script and its environment.
pub const REQUEST: Bound = Bound::bytes(4 << 20);
/// One user's, to one daemon. A waiting command has one.
pub const CONNECTIONS: Bound = Bound::of(10_000, "connections");
/// One user's, from all hosts. A waiting command has one.
pub const OPEN_CALLS: Bound = Bound::of(100_000, "open calls");
/// One user's requests and unread answers, in one daemon's memory.
pub const IN_TRANSIT: Bound = Bound::bytes(512 << 20);

/// The most of something that is accepted.
#[derive(Clone, Copy, Debug)]
pub struct Bound {
    pub most: usize,
    /// `None` for bytes.
    unit: Option<&'static str>,
}

impl Bound {
    const fn bytes(most: usize) -> Self {
        Self { most, unit: None }
    }

    const fn of(most: usize, unit: &'static str) -> Self {
        Self { most, unit: Some(unit) }
    }

    pub fn check(self, subject: impl Display, amount: usize) -> Result<(), Invalid> {
        if amount <= self.most { Ok(()) } else { Err(self.exceeded_by(subject)) }
    }

    pub fn exceeded_by(self, subject: impl Display) -> Invalid {
        let (figure, unit) = match (self.unit, self.most.trailing_zeros()) {
            (Some(unit), _) => (self.most, unit),
            (None, 20..) => (self.most >> 20, "MiB"),
            (None, _) => (self.most >> 10, "KiB"),
        };
        invalid!("{subject} is over the limit of {figure} {unit}")
    }

    /// Reads to the end, which `/dev/zero` has not.
    pub fn read(self, source: impl Read) -> io::Result<Vec<u8>> {
        let mut bytes = Vec::new();
        source.take(self.most as u64 + 1).read_to_end(&mut bytes)?;
        self.check("it", bytes.len()).map_err(io::Error::other)?;
        Ok(bytes)
    }

    pub fn read_file(self, path: impl AsRef<Path>) -> io::Result<Vec<u8>> {
        self.read(File::open(path)?)
    }

    pub fn read_text(self, path: impl AsRef<Path>) -> io::Result<String> {
        io::read_to_string(&self.read_file(path)?[..])
    }

    /// Neither `exec` nor a database's text can carry a NUL.
    pub(crate) fn check_text(self, subject: &str, text: impl AsRef<OsStr>) -> Result<(), Invalid> {
        let bytes = text.as_ref().as_encoded_bytes();
        self.check(subject, bytes.len())?;
        if bytes.contains(&0) { Err(invalid!("{subject} has a NUL byte")) } else { Ok(()) }
    }
}

/// `tasks` counts those that the conditions name by number, each of which may have to be looked at.
pub(crate) fn check_dependency(
    subject: &str,
    conditions: usize,
    tasks: usize,
) -> Result<(), Invalid> {
    CONDITIONS.check(subject, conditions)?;
    ARRAY_TASKS.check(subject, tasks)
}
