//! The job's user on this node.
//!
//! A lookup may wait for a directory server for any length of time, so only children of the
//! supervisor call [`UnixUser::look_up`] and [`UnixUser::switch_to`].

use std::ffi::{CString, OsStr};
use std::io;
use std::os::unix::ffi::OsStrExt;
use std::path::PathBuf;

use crane_model::job::User;
use nix::errno::Errno;
use nix::sys::stat::{Mode, umask};
use nix::unistd::{self, Gid, Uid};

use super::spawn::die_with_supervisor;

#[derive(Clone, Debug, PartialEq)]
pub(crate) struct UnixUser {
    pub name: String,
    pub home: PathBuf,
    pub shell: PathBuf,
    /// The group in the password database. After `sg`, the job's group is a different one.
    login_group: Gid,
}

impl UnixUser {
    /// A user who is not in the password database is named by number.
    pub(crate) fn look_up(user: User) -> io::Result<Self> {
        match unistd::User::from_uid(Uid::from_raw(user.uid)) {
            Ok(Some(unistd::User { name, dir, shell, gid, .. })) => {
                Ok(Self { name, home: dir, shell, login_group: gid })
            }
            // Some name services report an unknown user with these errors.
            Ok(None) | Err(Errno::ENOENT | Errno::ESRCH) => Ok(Self {
                name: user.uid.to_string(),
                home: "/".into(),
                shell: "/bin/sh".into(),
                login_group: Gid::from_raw(user.gid),
            }),
            Err(why) => Err(io::Error::other(format!("cannot look the user up: {}", why.desc()))),
        }
    }

    /// Gives this process the user's groups and ids, and the submitter's umask.
    pub(crate) fn switch_to(&self, ids: User, mask: u32) -> io::Result<()> {
        if Uid::effective().is_root() {
            unistd::initgroups(&CString::new(self.name.as_str())?, self.login_group)?;
            unistd::setgid(Gid::from_raw(ids.gid))?;
        }
        unistd::setuid(Uid::from_raw(ids.uid))?;
        // A change of user cancels the earlier request.
        die_with_supervisor(true)?;
        umask(Mode::from_bits_truncate(mask));
        Ok(())
    }

    /// Four fields, each ended by a NUL, for a task to tell the supervisor what it has found.
    pub(crate) fn encode(&self) -> Vec<u8> {
        let group = self.login_group.to_string();
        let (home, shell) = (self.home.as_os_str().as_bytes(), self.shell.as_os_str().as_bytes());
        [self.name.as_bytes(), home, shell, group.as_bytes(), b""].join(&0)
    }

    /// The user at the start of `bytes`, and the bytes that follow.
    pub(crate) fn decode(bytes: &[u8]) -> Option<(Self, &[u8])> {
        let mut fields = bytes.splitn(5, |byte| *byte == 0);
        let name = str::from_utf8(fields.next()?).ok()?.to_owned();
        let home = OsStr::from_bytes(fields.next()?).into();
        let shell = OsStr::from_bytes(fields.next()?).into();
        let login_group = Gid::from_raw(str::from_utf8(fields.next()?).ok()?.parse().ok()?);
        Some((Self { name, home, shell, login_group }, fields.next()?))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_whole_record_is_decoded_and_the_text_after_it_is_kept() {
        let (home, shell) = ("".into(), "/bin/sh".into());
        let user = UnixUser { name: "ada".into(), home, shell, login_group: Gid::from_raw(100) };
        let record = user.encode();
        assert_eq!(UnixUser::decode(&record[..record.len() - 1]), None);
        assert_eq!(UnixUser::decode(b"cannot run as ada"), None);
        let bytes = [&record[..], b"cannot work in /gone"].concat();
        assert_eq!(UnixUser::decode(&bytes), Some((user, &b"cannot work in /gone"[..])));
    }
}
