//! Removes a directory from the spool without waiting for whatever a job has left in it.
//!
//! A directory with more than a few plain files is renamed to `trash-RANDOM`, and a thread empties it.

use std::fs::{self, Permissions};
use std::io::{self, ErrorKind};
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use tracing::warn;

use super::damage::at;

pub(super) const TRASH_PREFIX: &str = "trash-";

/// More than Crane itself puts in a step's directory.
const MAX_REMOVED_AT_ONCE: usize = 32;

/// `path` may be a file or a link too. Its name is free when this returns.
pub(super) fn remove(path: &Path) -> io::Result<()> {
    match remove_if_small(path) {
        Err(_) if fs::symlink_metadata(path).is_ok() => {}
        _ => return Ok(()),
    }
    let trash = trash_beside(path);
    fs::rename(path, &trash).map_err(at(path))?;
    let empty = move || {
        if let Err(error) = remove_tree(trash) {
            warn!("cannot empty the spool's trash: {error}");
        }
    };
    std::thread::Builder::new().name("trash".to_owned()).spawn(empty).map(drop)
}

fn remove_if_small(path: &Path) -> io::Result<()> {
    if unlink(path)? {
        return Ok(());
    }
    for entry in fs::read_dir(path)?.take(MAX_REMOVED_AT_ONCE) {
        fs::remove_file(entry?.path())?;
    }
    fs::remove_dir(path)
}

/// Each subdirectory is moved up beside `top`. `remove_dir_all` would need stack and a descriptor for
/// each level, and stops at a directory whose owner has made it unreadable.
fn remove_tree(top: PathBuf) -> io::Result<()> {
    let allow = |dir: &Path| fs::set_permissions(dir, Permissions::from_mode(0o700));
    allow(&top).map_err(at(&top))?;
    let mut pending = vec![top];
    while let Some(dir) = pending.pop() {
        let mut empty = || {
            for entry in fs::read_dir(&dir)? {
                let path = entry?.path();
                if !unlink(&path)? && fs::remove_dir(&path).is_err() {
                    let moved = trash_beside(&dir);
                    allow(&path).and_then(|()| fs::rename(&path, &moved))?;
                    pending.push(moved);
                }
            }
            fs::remove_dir(&dir)
        };
        empty().map_err(at(&dir))?;
    }
    Ok(())
}

/// Returns false for a directory.
fn unlink(path: &Path) -> io::Result<bool> {
    match fs::remove_file(path) {
        Err(error) if error.kind() == ErrorKind::IsADirectory => Ok(false),
        result => result.map(|()| true),
    }
}

fn trash_beside(path: &Path) -> PathBuf {
    let random = u64::from_ne_bytes(crane_process::random());
    path.with_file_name(format!("{TRASH_PREFIX}{random:016x}"))
}
