//! The node's spool: one folder for each step that the node has accepted.
//!
//! Nothing here is synced to disk. It need only outlive craned, because the controller keeps the
//! boot id of each launch and never sends one again across a reboot.

use std::fs::{self, DirBuilder, File};
use std::io::{self, Write};
use std::os::unix::fs::DirBuilderExt;
use std::os::unix::net::UnixListener;
use std::path::{Path, PathBuf};

use crane_model::{Allegiance, StepKey, StepStatus};
use crane_process::{Process, monotonic};
use crane_protos::{Message, StepDir, replace_file, socket};
use nix::errno::Errno;
use nix::sys::statvfs::statvfs;

/// Users reach their own files inside, and cannot list them.
const PASSABLE: u32 = 0o711;

/// The folder of the originals that [`Spool::share`] links to.
const SHARED: &str = "shared";

/// With less free than this, a supervisor might not be able to write its files.
const LEAST_BYTES: u64 = 1 << 20;
const LEAST_FILES: u64 = 64;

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
        remove_folder(&path.join(SHARED))?;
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

    /// On a full disk it writes over the old record, which takes no more room. Otherwise the node
    /// could not connect, and its running jobs would be lost with it.
    pub(crate) fn swear(&self, allegiance: Allegiance) -> io::Result<()> {
        let (path, bytes) = (self.path.join("allegiance"), allegiance.to_bytes());
        replace_file(&path, &bytes).or_else(|error| {
            fs::remove_file(path.with_extension("new")).ok();
            let mut file = File::options().write(true).open(&path).map_err(|_| error)?;
            file.write_all(&bytes)?;
            file.set_len(bytes.len() as u64)
        })
    }

    /// Whether a step could be admitted. Only a write finds a quota, or a disk that has failed.
    pub(crate) fn probe(&self) -> io::Result<()> {
        self.check_room()?;
        let probe = self.path.join("probe");
        fs::write(&probe, &self.boot).and(fs::remove_file(&probe))
    }

    #[allow(clippy::useless_conversion, reason = "the counts are narrower on 32-bit hosts")]
    fn check_room(&self) -> io::Result<()> {
        let disk = statvfs(&self.path)?;
        let is_root = nix::unistd::geteuid().is_root();
        let blocks = u64::from(if is_root { disk.blocks_free() } else { disk.blocks_available() });
        // A file system that has no fixed number of blocks or of files gives zero.
        let is_full = (disk.blocks() > 0 && blocks * u64::from(disk.fragment_size()) < LEAST_BYTES)
            || (disk.files() > 0 && u64::from(disk.files_free()) < LEAST_FILES);
        if is_full { Err(Errno::ENOSPC.into()) } else { Ok(()) }
    }

    /// Records the step, and returns the socket for its supervisor.
    pub(crate) fn admit(&self, step: StepKey) -> io::Result<UnixListener> {
        self.check_room()?;
        let dir = self.dir(step);
        DirBuilder::new().mode(PASSABLE).create(dir.path())?;
        self.share(&dir.boot(), |file| fs::write(file, &self.boot))?;
        socket::listen(&dir.socket())
    }

    /// Gives a step a file that is the same for all steps of this craned. A link costs far less to
    /// make and to remove than a file. `write` is called when there is no original to link to.
    pub(crate) fn share(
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

    /// A supervisor lists itself before its tasks.
    pub(crate) fn supervisors(&self) -> Vec<Process> {
        let first =
            |step| fs::read_to_string(self.dir(step).tasks()).ok()?.lines().next()?.parse().ok();
        self.steps().into_iter().flatten().filter_map(first).collect()
    }

    pub(crate) fn remove(&self, step: StepKey) -> io::Result<()> {
        remove_folder(self.dir(step).path())
    }
}

fn remove_folder(path: &Path) -> io::Result<()> {
    match fs::remove_dir_all(path) {
        Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(()),
        result => result,
    }
}

/// In words that can follow "health check".
pub(crate) fn complaint(error: io::Error) -> String {
    format!("cannot write to the spool: {error}")
}
