//! Starts a process as the job's user, in a clean state.
//!
//! Everything that could block, from changing directory to opening the user's files, happens in
//! the child, so a hung file system cannot stop the supervisor's timers.
#![allow(unsafe_code)]

use std::ffi::CString;
use std::io;
use std::path::PathBuf;

use crane_model::User;
use nix::libc;
use nix::sys::signal::SigSet;
use nix::sys::stat::{Mode, umask};
use nix::unistd::{self, ForkResult, Gid, Pid, Uid};

/// The job's user, as this node knows it.
pub(crate) struct Account {
    pub uid: Uid,
    pub gid: Gid,
    pub name: String,
    pub home: PathBuf,
    pub shell: PathBuf,
    umask: u32,
}

impl Account {
    /// A user who is not in the password file goes by number.
    pub(crate) fn look_up(user: User, umask: u32) -> Self {
        let (uid, gid) = (Uid::from_raw(user.uid), Gid::from_raw(user.gid));
        let (name, home, shell) = match unistd::User::from_uid(uid) {
            Ok(Some(entry)) => (entry.name, entry.dir, entry.shell),
            _ => (uid.to_string(), "/".into(), "/bin/sh".into()),
        };
        Self { uid, gid, name, home, shell, umask }
    }

    fn assume(&self) -> io::Result<()> {
        if Uid::effective().is_root() {
            unistd::initgroups(&CString::new(self.name.as_str())?, self.gid)?;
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
    // SAFETY: a supervisor has one thread, so the child may allocate and take locks.
    match unsafe { unistd::fork() }? {
        ForkResult::Parent { child } => Ok(child),
        ForkResult::Child => {
            let ready = reset_signals().and(unistd::setsid()).map_err(io::Error::from);
            let code = child(ready.and_then(|_| account.assume()));
            // SAFETY: it never returns, and it leaves the parent's buffers and files alone.
            unsafe { libc::_exit(code) }
        }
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
