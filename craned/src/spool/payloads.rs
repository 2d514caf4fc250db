//! The large scripts and environments that the controller has sent on the current connection.
//!
//! Each is one file in the spool, and each step that uses it gets a hard link for its supervisor to
//! read. So neither craned nor a supervisor holds a script in memory.

use std::collections::HashMap;
use std::fs::{self, File, Metadata};
use std::io::{self, ErrorKind, Write};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use crane_model::wire::{SharedChunk, SharedFile, StepLaunch};
use crane_process::create_new_file;
use crane_protos::StepDir;

use super::damage::make_directory;
use super::layout::SHARED;

pub(crate) struct SharedPayloads {
    directory: PathBuf,
    files: HashMap<SharedFile, State>,
    /// How many files have been made. It names the next, since a launch may still hold an earlier copy.
    made: u64,
}

enum State {
    Arriving(Original, File),
    Whole(Arc<Original>, Metadata),
    /// With why it could not be written.
    Failed(io::Error),
}

/// Dropping it removes this name of the file, and leaves the steps' links.
struct Original(PathBuf);

impl Drop for Original {
    fn drop(&mut self) {
        fs::remove_file(&self.0).ok();
    }
}

/// The shared files of one launch, each of which may have failed to be written.
pub(crate) struct StepPayload {
    script: Option<io::Result<Arc<Original>>>,
    environment: Option<io::Result<Arc<Original>>>,
}

impl SharedPayloads {
    pub(crate) fn new(spool: &Path) -> Self {
        Self { directory: spool.join(SHARED), files: HashMap::new(), made: 0 }
    }

    pub(crate) fn write(&mut self, chunk: &SharedChunk) {
        let state = match self.files.remove(&chunk.file) {
            None => self.create().and_then(|(name, file)| append(name, file, chunk)),
            Some(State::Arriving(name, file)) => append(name, file, chunk),
            Some(state) => Ok(state),
        };
        self.files.insert(chunk.file, state.unwrap_or_else(State::Failed));
    }

    fn create(&mut self) -> io::Result<(Original, File)> {
        self.made += 1;
        make_directory(&self.directory)?;
        let original = Original(self.directory.join(format!("payload.{}", self.made)));
        let file = create_new_file(&original.0, 0o400)?;
        Ok((original, file))
    }

    pub(crate) fn forget(&mut self, file: SharedFile) {
        self.files.remove(&file);
    }

    /// Each connection sends again what its launches need.
    pub(crate) fn forget_all(&mut self) {
        self.files.clear();
    }

    /// The node is healthy, so a file that it could not write is worth being sent again.
    pub(crate) fn forget_failures(&mut self) {
        self.files.retain(|_, state| !matches!(state, State::Failed(why) if !is_too_large(why)));
    }

    /// `None` if a file must be sent again, as when it has been removed or changed since it arrived.
    pub(crate) fn of(&self, launch: &StepLaunch) -> Option<StepPayload> {
        let find = |file: Option<SharedFile>| file.map_or(Some(None), |it| self.find(it).map(Some));
        Some(StepPayload {
            script: find(launch.shared_script)?,
            environment: find(launch.shared_environment)?,
        })
    }

    fn find(&self, file: SharedFile) -> Option<io::Result<Arc<Original>>> {
        let version = |it: &Metadata| (it.ino(), it.mode(), it.len(), it.modified().ok());
        match self.files.get(&file) {
            Some(State::Whole(original, written)) => {
                let found = fs::symlink_metadata(&original.0).ok()?;
                (version(&found) == version(written)).then(|| Ok(original.clone()))
            }
            Some(State::Failed(why)) => Some(Err(io::Error::new(why.kind(), why.to_string()))),
            _ => None,
        }
    }
}

/// Whether the job's own size is why a file could not be written, given room for an ordinary step.
pub(crate) fn is_too_large(error: &io::Error) -> bool {
    matches!(error.kind(), ErrorKind::StorageFull | ErrorKind::QuotaExceeded)
}

fn append(original: Original, mut file: File, chunk: &SharedChunk) -> io::Result<State> {
    file.write_all(&chunk.bytes)?;
    Ok(match chunk.is_last {
        true => State::Whole(Arc::new(original), file.metadata()?),
        false => State::Arriving(original, file),
    })
}

impl StepPayload {
    /// The error says which of the two files it is about.
    pub(crate) fn link_into(self, dir: &StepDir) -> Result<(), (&'static str, io::Error)> {
        for (what, original, link) in [
            ("script", self.script, dir.shared_script()),
            ("environment", self.environment, dir.environment()),
        ] {
            let link_to = |it: Arc<Original>| fs::hard_link(&it.0, link);
            let linked = original.map_or(Ok(()), |original| original.and_then(link_to));
            linked.map_err(|why| (what, why))?;
        }
        Ok(())
    }
}
