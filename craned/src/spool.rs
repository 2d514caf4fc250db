//! The node's spool: one folder for each step that the node has accepted.
//!
//! Nothing here is synced to disk. It need only outlive craned, because the controller keeps the
//! boot id of each launch and never sends one again across a reboot.

use std::fs::{self, DirBuilder};
use std::io;
use std::os::unix::fs::DirBuilderExt;
use std::os::unix::net::UnixListener;
use std::path::{Path, PathBuf};

use crane_model::{Allegiance, StepKey, StepStatus};
use crane_process::{Process, monotonic};
use crane_protos::{Message, StepDir, replace_file, socket};

/// Users reach their own files inside, and cannot list them.
const PASSABLE: u32 = 0o711;

pub(crate) struct Spool {
    path: PathBuf,
    boot: String,
}

/// What a supervisor that is no longer listening has left.
#[allow(clippy::large_enum_variant, reason = "one is made at a time, and taken apart at once")]
pub(crate) enum Remains {
    Result(StepStatus),
    NeverStarted,
    Rebooted,
    /// It died. These are itself and its tasks.
    Orphans(Vec<Process>),
}

impl Spool {
    pub(crate) fn open(path: PathBuf) -> io::Result<Self> {
        DirBuilder::new().recursive(true).mode(PASSABLE).create(&path)?;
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

    pub(crate) fn allegiance(&self) -> io::Result<Allegiance> {
        match fs::read(self.path.join("allegiance")) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(Allegiance::default()),
            bytes => Ok(Allegiance::from_bytes(&bytes?)?),
        }
    }

    pub(crate) fn swear(&self, allegiance: Allegiance) -> io::Result<()> {
        replace_file(&self.path.join("allegiance"), &allegiance.to_bytes())
    }

    /// Records the step, and returns the socket for its supervisor.
    pub(crate) fn admit(&self, step: StepKey) -> io::Result<UnixListener> {
        let dir = self.dir(step);
        DirBuilder::new().mode(PASSABLE).create(dir.path())?;
        fs::write(dir.boot(), &self.boot)?;
        socket::listen(&dir.socket())
    }

    pub(crate) fn remains(&self, step: StepKey) -> Remains {
        let dir = self.dir(step);
        let same_boot = fs::read_to_string(dir.boot()).is_ok_and(|boot| boot == self.boot);
        let result =
            fs::read(dir.result()).ok().and_then(|bytes| StepStatus::from_bytes(&bytes).ok());
        match (result, fs::read_to_string(dir.tasks())) {
            (Some(status), _) if same_boot => Remains::Result(status),
            (Some(status), _) => Remains::Result(StepStatus { taken: monotonic(), ..status }),
            (None, Err(error)) if error.kind() == io::ErrorKind::NotFound => Remains::NeverStarted,
            (None, _) if !same_boot => Remains::Rebooted,
            (None, tasks) => Remains::Orphans(
                tasks.unwrap_or_default().lines().filter_map(|line| line.parse().ok()).collect(),
            ),
        }
    }

    pub(crate) fn remove(&self, step: StepKey) -> io::Result<()> {
        match fs::remove_dir_all(self.dir(step).path()) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(()),
            result => result,
        }
    }
}
