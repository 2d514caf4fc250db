//! A daemon's pid file. The daemon is running if the file is locked, whatever number it contains.

use std::fs::{self, File};
use std::io::{self, Write};
use std::path::Path;

use nix::errno::Errno;
use nix::fcntl::{FcntlArg, fcntl};
use nix::libc;
use nix::unistd::Pid;

/// Held for as long as the daemon runs. It uses a POSIX record lock, which children do not inherit
/// and which other processes can query without taking it.
pub struct PidFile {
    _locked: File,
}

const WHOLE_FILE: libc::flock = libc::flock {
    l_type: libc::F_WRLCK as libc::c_short,
    l_whence: libc::SEEK_SET as libc::c_short,
    l_start: 0,
    l_len: 0,
    l_pid: 0,
};

impl PidFile {
    pub fn claim(path: &Path) -> io::Result<Self> {
        path.parent().map(fs::create_dir_all).transpose()?;
        let mut file = File::options().write(true).create(true).truncate(false).open(path)?;
        match fcntl(&file, FcntlArg::F_SETLK(&WHOLE_FILE)) {
            Err(Errno::EAGAIN | Errno::EACCES) => {
                return Err(io::Error::other("it is already running"));
            }
            result => result?,
        };
        file.set_len(0)?;
        file.write_all(format!("{}\n", Pid::this()).as_bytes())?;
        Ok(Self { _locked: file })
    }

    /// The pid of the running daemon that holds the lock, if any.
    pub fn holder(path: &Path) -> io::Result<Option<Pid>> {
        let file = match File::open(path) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => return Ok(None),
            result => result?,
        };
        let mut lock = WHOLE_FILE;
        fcntl(&file, FcntlArg::F_GETLK(&mut lock))?;
        Ok((lock.l_type != libc::F_UNLCK as libc::c_short).then(|| Pid::from_raw(lock.l_pid)))
    }
}
