//! Starts a process as the job's user, in a clean state.
//!
//! Everything that could block, from changing directory to opening the user's files, happens in
//! the child, so a hung file system cannot stop the supervisor's timers.
#![allow(unsafe_code)]

use std::ffi::CString;
use std::io;
use std::os::fd::{AsRawFd, BorrowedFd};
use std::path::PathBuf;

use crane_cgroup::Group;
use crane_model::User;
use nix::errno::Errno;
use nix::libc;
use nix::sys::signal::SigSet;
use nix::sys::stat::{Mode, umask};
use nix::unistd::{self, ForkResult, Gid, Pid, Uid};

use crate::launch::ulimits::drop_oom_shield;

/// The job's user, as this node knows it.
pub(crate) struct Account {
    pub uid: Uid,
    pub gid: Gid,
    pub name: String,
    pub home: PathBuf,
    pub shell: PathBuf,
    /// The password file's, which after `sg` is not `gid`. With an error, nothing runs as the user.
    own_group: nix::Result<Gid>,
    umask: u32,
}

impl Account {
    /// A user who is not in the password file goes by number.
    pub(crate) fn look_up(user: User, umask: u32) -> Self {
        let (uid, gid) = (Uid::from_raw(user.uid), Gid::from_raw(user.gid));
        let entry = unistd::User::from_uid(uid);
        let own_group = match &entry {
            Ok(Some(entry)) => Ok(entry.gid),
            // Some sources say with these that they have no such user.
            Ok(None) | Err(Errno::ENOENT | Errno::ESRCH) => Ok(gid),
            Err(error) => Err(*error),
        };
        let (name, home, shell) = match entry {
            Ok(Some(entry)) => (entry.name, entry.dir, entry.shell),
            _ => (uid.to_string(), "/".into(), "/bin/sh".into()),
        };
        Self { uid, gid, name, home, shell, own_group, umask }
    }

    fn assume(&self) -> io::Result<()> {
        let own_group = (self.own_group)
            .map_err(|why| io::Error::other(format!("cannot look the user up: {}", why.desc())))?;
        if Uid::effective().is_root() {
            unistd::initgroups(&CString::new(self.name.as_str())?, own_group)?;
            unistd::setgid(self.gid)?;
        }
        unistd::setuid(self.uid)?;
        umask(Mode::from_bits_truncate(self.umask));
        Ok(())
    }
}

/// Runs `child` in a new process and session, with default signal dispositions and an empty mask,
/// and exits with the code that it returns. Its argument says whether the process is now the user's.
pub(crate) fn fork_as(
    account: &Account,
    child: impl FnOnce(io::Result<()>) -> i32,
) -> io::Result<Pid> {
    fork_into(&Group::default(), account, child)
}

/// As [`fork_as`], for a process that belongs in `group`.
pub(crate) fn fork_into(
    group: &Group,
    account: &Account,
    child: impl FnOnce(io::Result<()>) -> i32,
) -> io::Result<Pid> {
    let born_inside = group.birthplace().and_then(clone_into);
    // SAFETY: a supervisor has one thread, so the child may allocate and take locks.
    match born_inside.map_or_else(|| unsafe { unistd::fork() }, Ok)? {
        ForkResult::Parent { child } => Ok(child),
        ForkResult::Child => {
            let joined = if born_inside.is_some() { Ok(()) } else { group.join() };
            drop_oom_shield();
            let ready = reset_signals().and(unistd::setsid()).map_err(io::Error::from);
            let code = child(ready.and(joined).and_then(|()| account.assume()));
            // SAFETY: it never returns, and it leaves the parent's buffers and files alone.
            unsafe { libc::_exit(code) }
        }
    }
}

/// Forks straight into a v2 group, which is milliseconds quicker than moving there. It fails before
/// Linux 5.7, and in containers that forbid `clone3`.
fn clone_into(group: BorrowedFd<'_>) -> Option<ForkResult> {
    const CLONE_INTO_CGROUP: u64 = 1 << 33;
    // The kernel's `clone_args`.
    let mut arguments = [0_u64; 11];
    let [flags, _, _, _, exit_signal, .., cgroup] = &mut arguments;
    (*flags, *exit_signal, *cgroup) =
        (CLONE_INTO_CGROUP, libc::SIGCHLD as u64, group.as_raw_fd() as u64);
    // SAFETY: with no stack and nothing shared this is a `fork`, less the C library's handlers,
    // which only mend what other threads were doing. A supervisor has one thread.
    match unsafe { libc::syscall(libc::SYS_clone3, arguments.as_ptr(), size_of_val(&arguments)) } {
        ..0 => None,
        0 => Some(ForkResult::Child),
        child => Some(ForkResult::Parent { child: Pid::from_raw(child as i32) }),
    }
}

fn reset_signals() -> nix::Result<()> {
    // The C library will not touch signals 32 and 33, which its own `posix_spawn` leaves ignored.
    let default = [0_u64; 4];
    for signal in 1..=64 {
        // SAFETY: zeros are the kernel's `sigaction` for SIG_DFL, and the array is at least as
        // large as that struct. The call fails harmlessly for SIGKILL and SIGSTOP.
        unsafe {
            libc::syscall(libc::SYS_rt_sigaction, signal, default.as_ptr(), 0_usize, 8_usize)
        };
    }
    SigSet::empty().thread_set_mask()
}
