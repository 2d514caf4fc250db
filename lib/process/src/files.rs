//! Reads and writes files in a directory where a job may have put anything under their names.
//!
//! A job can do that whenever it runs as the same user as craned. Opening a FIFO, or a file with a
//! lease, would wait for the job, and a link to `/dev/zero` never ends.

use std::fs::{self, File};
use std::io::{self, ErrorKind, Read, Take};
use std::os::unix::fs::OpenOptionsExt;
use std::path::{Path, PathBuf};

use nix::libc;

/// Far more than any file that Crane reads in this way.
const MAX_SIZE: u64 = 16 << 20;

/// Reads a file without waiting for another process. It fails on anything but a regular file.
pub fn read_regular_file(path: &Path) -> io::Result<Vec<u8>> {
    let mut file = open_regular_file(path)?;
    let mut bytes = Vec::with_capacity(file.limit() as usize);
    file.read_to_end(&mut bytes).map(|_| bytes)
}

/// As [`read_regular_file`], for a file that is to be copied.
pub fn open_regular_file(path: &Path) -> io::Result<Take<File>> {
    let flags = libc::O_NONBLOCK | libc::O_NOFOLLOW | libc::O_NOCTTY;
    let file = File::options().read(true).custom_flags(flags).open(path)?;
    let metadata = file.metadata()?;
    if !metadata.is_file() {
        return Err(io::Error::other("it is not a regular file"));
    }
    if metadata.len() > MAX_SIZE {
        return Err(ErrorKind::FileTooLarge.into());
    }
    Ok(file.take(metadata.len()))
}

/// Creates an empty file in place of whatever has its name, which is never opened.
pub fn create_new_file(path: &Path, mode: u32) -> io::Result<File> {
    let create = || File::options().write(true).create_new(true).mode(mode).open(path);
    match create() {
        Err(error) if error.kind() == ErrorKind::AlreadyExists => {
            free_name(path).and_then(|()| create())
        }
        result => result,
    }
}

/// Removes the file that has this name, if any. A directory is renamed, since it may be of any size.
pub fn free_name(path: &Path) -> io::Result<()> {
    match fs::remove_file(path) {
        Err(error) if error.kind() == ErrorKind::NotFound => Ok(()),
        Err(error) if error.kind() == ErrorKind::IsADirectory => set_aside(path).map(drop),
        result => result,
    }
}

/// Renames a file or a directory to `NAME.stray-RANDOM`, and returns its new path.
pub fn set_aside(path: &Path) -> io::Result<PathBuf> {
    let mut aside = path.as_os_str().to_owned();
    aside.push(format!(".stray-{:08x}", u32::from_ne_bytes(crate::random::random())));
    fs::rename(path, &aside).map(|()| aside.into())
}
