//! The job's user on this node.
//!
//! A lookup may wait for a directory server for any length of time, so only children of the
//! supervisor call [`UnixUser::look_up`] and [`UnixUser::switch_to`].

use std::collections::BTreeSet;
use std::ffi::{CString, OsStr};
use std::io;
use std::os::unix::ffi::OsStrExt;
use std::path::PathBuf;

use crane_model::job::UserRecord;
use crane_model::wire::StepLaunch;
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
    /// If this node cannot look the user up, the controller's record stands in. A uid that was never
    /// in the directory is named by number.
    pub(crate) fn look_up(step: &StepLaunch) -> io::Result<Self> {
        let found = match (UserRecord::look_up(step.user.uid), &step.user_record) {
            (Ok(None) | Err(_), Some(record)) => Some(record.clone()),
            (found, _) => found?,
        };
        match found {
            Some(UserRecord { name, home, shell, login_group, .. }) => {
                Ok(Self { name, home, shell, login_group: Gid::from_raw(login_group) })
            }
            None if step.user_is_known => Err(io::Error::other(
                "neither the controller nor this node could look up the user and their groups",
            )),
            None => Ok(Self {
                name: step.user.uid.to_string(),
                home: "/".into(),
                shell: "/bin/sh".into(),
                login_group: Gid::from_raw(step.user.gid),
            }),
        }
    }

    /// Gives this process the user's groups and ids, and the submitter's umask.
    pub(crate) fn switch_to(&self, step: &StepLaunch) -> io::Result<()> {
        if Uid::effective().is_root() {
            unistd::initgroups(&CString::new(self.name.as_str())?, self.login_group)?;
            step.user_record.iter().try_for_each(|record| add_groups(&record.groups))?;
            unistd::setgid(Gid::from_raw(step.user.gid))?;
        }
        unistd::setuid(Uid::from_raw(step.user.uid))?;
        // A change of user cancels the earlier request.
        die_with_supervisor(true)?;
        umask(Mode::from_bits_truncate(step.program.umask));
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

fn add_groups(more: &[u32]) -> nix::Result<()> {
    let own = unistd::getgroups()?.into_iter().map(Gid::as_raw);
    let all: BTreeSet<u32> = own.chain(more.iter().copied()).collect();
    unistd::setgroups(&Vec::from_iter(all.into_iter().map(Gid::from_raw)))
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
