//! What a host's user directory, such as `/etc/passwd` or LDAP, says about a user.
//!
//! Each lookup may wait for a directory server for any length of time.

use std::ffi::CString;
use std::io;
use std::path::PathBuf;

use nix::errno::Errno;
use nix::unistd::{self, Gid, getgrouplist};

#[derive(Clone, Debug, PartialEq)]
pub struct UserRecord {
    pub name: String,
    pub home: PathBuf,
    pub shell: PathBuf,
    /// The group in the password database. After `sg`, a job's group is a different one.
    pub login_group: u32,
    /// Every group that the user is in, once [`Self::with_groups`] has added them.
    pub groups: Vec<u32>,
}

/// How a lookup ended.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum LookupOutcome {
    Found,
    /// Many name services also say this while their server is down.
    NoSuchUser,
    /// There was an error, or no answer in time.
    Failed,
}

impl UserRecord {
    /// Leaves `groups` empty, since they cost far more to find than the rest.
    pub fn look_up(uid: u32) -> io::Result<Option<Self>> {
        match unistd::User::from_uid(uid.into()) {
            Ok(user) => Ok(user.map(|unistd::User { name, dir, shell, gid, .. }| Self {
                name,
                home: dir,
                shell,
                login_group: gid.as_raw(),
                groups: Vec::new(),
            })),
            // Some name services report an unknown user with these errors.
            Err(Errno::ENOENT | Errno::ESRCH) => Ok(None),
            Err(why) => Err(io::Error::other(format!("cannot look the user up: {}", why.desc()))),
        }
    }

    pub fn with_groups(self) -> io::Result<Self> {
        let groups = getgrouplist(&CString::new(self.name.as_str())?, self.login_group.into())?;
        Ok(Self { groups: groups.into_iter().map(Gid::as_raw).collect(), ..self })
    }
}

impl LookupOutcome {
    pub fn of<T, E>(lookup: &Result<Option<T>, E>) -> Self {
        match lookup {
            Ok(Some(_)) => Self::Found,
            Ok(None) => Self::NoSuchUser,
            Err(_) => Self::Failed,
        }
    }
}
