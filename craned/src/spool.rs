//! The node's spool: one directory for each step that the node has accepted.
//!
//! Nothing here is synced to disk. The spool need only outlive craned, because the controller records the
//! boot id of each launch and never repeats a launch after a reboot.

use std::fs::{self, DirBuilder, File};
use std::io::{self, Write};
use std::os::unix::fs::DirBuilderExt;
use std::os::unix::net::UnixListener;
use std::path::{Path, PathBuf};

use crane_model::step::StepKey;
use crane_model::wire::{StepStatus, StoreEpoch};
use crane_process::{Process, monotonic};
use crane_protos::{Message, StepDir, replace_file, socket};
use nix::errno::Errno;
use nix::sys::statvfs::statvfs;

/// Users can reach their own files in the spool, but cannot list its directories.
const DIRECTORY_MODE: u32 = 0o711;

/// The directory of the originals that [`Spool::link_shared`] links to.
const SHARED: &str = "shared";

/// The file that holds the [`StoreEpoch`].
const STORE_EPOCH: &str = "allegiance";

/// With less free than this, a supervisor might not be able to write its files.
const MIN_FREE_BYTES: u64 = 1 << 20;
const MIN_FREE_FILES: u64 = 64;

pub(crate) struct Spool {
    path: PathBuf,
    boot: String,
}

/// What the spool says about a step whose supervisor is no longer listening.
#[allow(clippy::large_enum_variant, reason = "only one exists at a time")]
pub(crate) enum SpoolState {
    Finished(StepStatus),
    NeverStarted,
    Rebooted,
    /// With the supervisor and its tasks, as it recorded them.
    SupervisorDied(Vec<Process>),
}

impl Spool {
    pub(crate) fn open(path: PathBuf) -> io::Result<Self> {
        DirBuilder::new().recursive(true).mode(DIRECTORY_MODE).create(&path)?;
        remove_directory(&path.join(SHARED))?;
        let boot = fs::read_to_string("/proc/sys/kernel/random/boot_id")?.trim().to_owned();
        Ok(Self { path, boot })
    }

    pub(crate) fn path(&self) -> &Path {
        &self.path
    }

    pub(crate) fn boot(&self) -> &str {
        &self.boot
    }

    pub(crate) fn dir(&self, step: StepKey) -> StepDir {
        StepDir::new(&self.path, step)
    }

    pub(crate) fn steps(&self) -> io::Result<Vec<StepKey>> {
        let entries: Vec<fs::DirEntry> = fs::read_dir(&self.path)?.collect::<io::Result<_>>()?;
        Ok(entries
            .iter()
            .filter_map(|entry| StepDir::step_of(entry.file_name().to_str()?))
            .collect())
    }

    pub(crate) fn store_epoch(&self) -> io::Result<StoreEpoch> {
        match fs::read(self.path.join(STORE_EPOCH)) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(StoreEpoch::default()),
            bytes => Ok(StoreEpoch::from_bytes(&bytes?)?),
        }
    }

    /// On a full disk, this overwrites the old file in place, which needs no more space. Otherwise the
    /// node could not connect, and its running jobs would be lost.
    pub(crate) fn persist_epoch(&self, epoch: StoreEpoch) -> io::Result<()> {
        let (path, bytes) = (self.path.join(STORE_EPOCH), epoch.to_bytes());
        replace_file(&path, &bytes).or_else(|error| {
            fs::remove_file(path.with_extension("new")).ok();
            let mut file = File::options().write(true).open(&path).map_err(|_| error)?;
            file.write_all(&bytes)?;
            file.set_len(bytes.len() as u64)
        })
    }

    /// Checks that a step could be recorded. Only a write detects a quota or a failed disk.
    pub(crate) fn probe(&self) -> io::Result<()> {
        self.check_free_space()?;
        let probe = self.path.join("probe");
        fs::write(&probe, &self.boot).and(fs::remove_file(&probe))
    }

    #[allow(clippy::useless_conversion, reason = "the counts are narrower on 32-bit hosts")]
    fn check_free_space(&self) -> io::Result<()> {
        let disk = statvfs(&self.path)?;
        let is_root = nix::unistd::geteuid().is_root();
        let blocks = u64::from(if is_root { disk.blocks_free() } else { disk.blocks_available() });
        // A file system that has no fixed number of blocks or of files reports zero.
        let is_full = (disk.blocks() > 0
            && blocks * u64::from(disk.fragment_size()) < MIN_FREE_BYTES)
            || (disk.files() > 0 && u64::from(disk.files_free()) < MIN_FREE_FILES);
        if is_full { Err(Errno::ENOSPC.into()) } else { Ok(()) }
    }

    /// Records the step, and returns the socket for its supervisor.
    pub(crate) fn add_step(&self, step: StepKey) -> io::Result<UnixListener> {
        self.check_free_space()?;
        let dir = self.dir(step);
        DirBuilder::new().mode(DIRECTORY_MODE).create(dir.path())?;
        self.link_shared(&dir.boot(), |file| fs::write(file, &self.boot))?;
        socket::listen(&dir.socket())
    }

    /// Gives a step a file that is the same for all steps of this craned. A link costs far less to
    /// make and to remove than a file. `write` is called when there is no original to link to.
    pub(crate) fn link_shared(
        &self,
        file: &Path,
        write: impl FnOnce(&Path) -> io::Result<()>,
    ) -> io::Result<()> {
        let original = self.path.join(SHARED).join(file.file_name().unwrap_or_default());
        fs::hard_link(&original, file).or_else(|_| {
            write(file)?;
            fs::create_dir(self.path.join(SHARED)).ok();
            fs::hard_link(file, original).ok();
            Ok(())
        })
    }

    pub(crate) fn state_of(&self, step: StepKey) -> SpoolState {
        let dir = self.dir(step);
        let same_boot = fs::read_to_string(dir.boot()).is_ok_and(|boot| boot == self.boot);
        let result =
            fs::read(dir.result()).ok().and_then(|bytes| StepStatus::from_bytes(&bytes).ok());
        match (result, fs::read_to_string(dir.tasks())) {
            (Some(status), _) if same_boot => SpoolState::Finished(status),
            (Some(status), _) => SpoolState::Finished(StepStatus { taken: monotonic(), ..status }),
            (None, Err(error)) if error.kind() == io::ErrorKind::NotFound => {
                SpoolState::NeverStarted
            }
            (None, _) if !same_boot => SpoolState::Rebooted,
            (None, tasks) => SpoolState::SupervisorDied(
                tasks.unwrap_or_default().lines().filter_map(|line| line.parse().ok()).collect(),
            ),
        }
    }

    /// The supervisor of each step, which is the first process in the step's `tasks` file.
    pub(crate) fn supervisors(&self) -> Vec<Process> {
        let first =
            |step| fs::read_to_string(self.dir(step).tasks()).ok()?.lines().next()?.parse().ok();
        self.steps().into_iter().flatten().filter_map(first).collect()
    }

    pub(crate) fn remove(&self, step: StepKey) -> io::Result<()> {
        remove_directory(self.dir(step).path())
    }
}

fn remove_directory(path: &Path) -> io::Result<()> {
    match fs::remove_dir_all(path) {
        Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(()),
        result => result,
    }
}

/// The reason for a failed health check.
pub(crate) fn describe_failure(error: io::Error) -> String {
    format!("cannot write to the spool: {error}")
}
