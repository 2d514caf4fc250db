//! Reads the spool's files, any of which may be corrupt or not a file at all. Errors name the file.

use std::fmt::Display;
use std::fs;
use std::io::{self, ErrorKind};
use std::path::Path;

use crane_model::text::Printable;
use crane_process::read_regular_file;
use tracing::warn;

/// For `map_err`: puts the path before the error.
pub(super) fn at(path: &Path) -> impl Fn(io::Error) -> io::Error {
    move |error| io::Error::new(error.kind(), format!("{}: {error}", Printable(path)))
}

/// `None` if there is no such file. `parse` returns `None` if the contents are corrupt.
pub(super) fn read<T>(
    path: &Path,
    parse: impl FnOnce(&[u8]) -> Option<T>,
) -> io::Result<Option<T>> {
    match read_regular_file(path) {
        Err(error) if matches!(error.kind(), ErrorKind::NotFound | ErrorKind::NotADirectory) => {
            Ok(None)
        }
        bytes => bytes
            .and_then(|bytes| parse(&bytes).map(Some).ok_or(io::Error::other("it is corrupt")))
            .map_err(at(path)),
    }
}

/// Logs an error of [`read`].
pub(super) fn log(error: &impl Display) {
    warn!("ignoring a file in the spool: {error}");
}

/// Creates the directory unless it is there, in place of anything else that has its name.
pub(super) fn make_directory(path: &Path) -> io::Result<()> {
    match fs::symlink_metadata(path) {
        Ok(found) if found.is_dir() => return Ok(()),
        Ok(_) => set_aside(path, "is not a directory")?,
        Err(_) => {}
    }
    fs::create_dir(path).map_err(at(path))
}

/// Renames what is in the way, and keeps it for an admin to look at.
pub(super) fn set_aside(path: &Path, why: &str) -> io::Result<()> {
    let aside = crane_process::set_aside(path).map_err(at(path))?;
    warn!("{} {why}, so it was renamed to {}", Printable(path), Printable(&aside));
    Ok(())
}
