//! The files that are the same for all steps of one craned. Each step gets a link to an original,
//! which costs far less to make and to remove than a file.

use std::collections::HashMap;
use std::path::{Path, PathBuf};
use std::sync::{Mutex, PoisonError};
use std::{fs, io};

use crane_process::{free_name, read_regular_file};

use super::damage::{self, at};

pub(super) struct SharedFiles {
    directory: PathBuf,
    /// What each original should hold. A write to any step's link changes the original too.
    contents: Mutex<HashMap<PathBuf, Vec<u8>>>,
}

impl SharedFiles {
    pub(super) fn new(directory: PathBuf) -> Self {
        Self { directory, contents: Mutex::default() }
    }

    /// `write` is called when there is no intact original to link to.
    pub(super) fn link(
        &self,
        file: &Path,
        write: impl FnOnce(&Path) -> io::Result<()>,
    ) -> io::Result<()> {
        let original = self.directory.join(file.file_name().unwrap_or_default());
        let mut contents = self.contents.lock().unwrap_or_else(PoisonError::into_inner);
        let is_intact = contents.get(&original).is_some_and(|expected| {
            let found = damage::read(&original, |bytes| (bytes == expected).then_some(()));
            matches!(found.inspect_err(damage::log), Ok(Some(())))
        });
        if is_intact && fs::hard_link(&original, file).is_ok() {
            return Ok(());
        }
        let written = write(file).and_then(|()| read_regular_file(file)).map_err(at(file))?;
        damage::make_directory(&self.directory).inspect_err(damage::log).ok();
        free_name(&original).and_then(|()| fs::hard_link(file, &original)).ok();
        contents.insert(original, written);
        Ok(())
    }
}
