//! Decides whether a controller that finds no store may begin a new one.
//!
//! A new store gives out the old ids again, and nodes end the jobs of any other store. So only a
//! cluster that has never had a store begins by itself. After a loss, an admin must choose.

use std::ffi::OsStr;
use std::fs;
use std::io::ErrorKind;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::{FileExt, MetadataExt};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail, ensure};
use crane_model::config::{Config, Paths};
use crane_model::job::environment_entries;
use crane_model::text::Printable;
use crane_process::Process;
use nix::unistd::{Pid, geteuid};
use tracing::warn;

use super::sql::Location;
use super::values::values;
use super::{migration, transfer};

/// Creates the SQLite store of a cluster that has never had one. Fails if the store has been lost.
pub fn create_first_store(config: &Config) -> Result<()> {
    let in_store = || format!("cannot use the store {}", Location::of(config));
    if config.database.is_none() && is_first_on_sqlite(config).with_context(in_store)? {
        transfer::create(config)?;
    }
    Ok(())
}

/// Whether the SQLite store is still to be made. Fails if it has been lost.
pub(crate) fn is_first_on_sqlite(config: &Config) -> Result<bool> {
    let paths = &config.paths;
    ensure!(
        paths.store().exists() || !paths.former_store().exists(),
        "it has moved to PostgreSQL (set Database, or import a backup)"
    );
    let state = match fs::metadata(paths.store()) {
        Err(error) if error.kind() == ErrorKind::NotFound => "missing",
        Err(error) => return Err(error.into()),
        // It is not opened, because SQLite would delete the WAL beside it.
        Ok(file) if file.len() == 0 => bail!("it is empty; {}", advice(paths, "put the file back")),
        Ok(_) if has_another_files_wal(paths)? => bail!(
            "the -wal file beside it belongs to the store that it replaced; move that file away"
        ),
        Ok(_) if has_been_used(paths)? => return Ok(false),
        Ok(_) => "empty",
    };
    check_never_had_one(paths, state, "put the file back").map(|()| true)
}

/// `state` says what is wrong with the store, and `remedy` how to get the real one back.
pub(super) fn check_never_had_one(paths: &Paths, state: &str, remedy: &str) -> Result<()> {
    match sign_of_earlier_store(paths) {
        Some(sign) => bail!(
            "it is {state}, but this cluster has had a store ({sign}); {}",
            advice(paths, remedy)
        ),
        None => Ok(()),
    }
}

/// Leaves a sign outside the store's directory, which may be a file system of its own.
pub(crate) fn note_store_in_use(paths: &Paths) {
    let text = "While this file exists, cranectld does not begin a new store by itself.\n";
    let marker = paths.store_marker();
    if !marker.exists()
        && let Err(error) = fs::write(&marker, text)
    {
        warn!("cannot write {}: {error}", Printable(&marker));
    }
}

fn advice(paths: &Paths, remedy: &str) -> String {
    format!(
        "nodes keep their jobs until you {remedy}, restore a backup with `crane store import -C {0} \
         BACKUP`, or begin again with no jobs with `crane store create -C {0}`",
        Printable(paths.config())
    )
}

/// A backup is not in WAL mode, but SQLite would apply a log that it found beside one, and damage it.
fn has_another_files_wal(paths: &Paths) -> Result<bool> {
    const WRITE_VERSION_OFFSET: u64 = 18;
    const NOT_WAL: u8 = 1;
    let (mut wal, mut version) = (paths.store().into_os_string(), [0]);
    wal.push("-wal");
    fs::File::open(paths.store())?.read_at(&mut version, WRITE_VERSION_OFFSET)?;
    Ok(version == [NOT_WAL] && fs::metadata(wal).is_ok_and(|file| file.len() > 0))
}

/// A first start that was interrupted leaves a file that no controller has used.
fn has_been_used(paths: &Paths) -> Result<bool> {
    // A crash may have left a journal, which a connection that only reads could not roll back.
    let mut store = Location::File(paths.store()).connect()?;
    Ok(migration::format(&mut store)? > 0
        && store.first::<i64>("SELECT epoch FROM cluster", values![])?.is_some_and(|it| it > 0))
}

/// The first release wrote no marker, so this also looks for the other files that only a cluster with
/// a store has. If the whole of `CraneBaseDir` is lost, only its jobs' processes are left.
fn sign_of_earlier_store(paths: &Paths) -> Option<String> {
    let own = [
        paths.store_marker(),
        paths.former_store(),
        paths.traces(),
        paths.authority(),
        paths.controller_socket(),
    ];
    let of_nodes = entries(&paths.spools()).map(|spool| spool.join(Paths::STORE_EPOCH_FILE));
    let file = own.into_iter().chain(of_nodes).find(|file| file.exists());
    file.map(|file| format!("{} exists", Printable(file)))
        .or_else(|| Some(format!("process {} still runs one of its jobs", job_process(paths)?.pid)))
}

/// A process whose environment names a file in this cluster's spools. It must be under a supervisor
/// of this user's, so that no other user can keep a new cluster from starting.
fn job_process(paths: &Paths) -> Option<Process> {
    let (spools, own_uid) = (paths.spools(), geteuid().as_raw());
    let own =
        entries(Path::new("/proc")).filter(|it| it.metadata().is_ok_and(|it| it.uid() == own_uid));
    let supervisors = own
        .filter_map(|it| Process::find(Pid::from_raw(it.file_name()?.to_str()?.parse().ok()?)))
        .filter(|process| process.name().is_some_and(|name| name == b"csupervisor"))
        .filter(|process| mounts(process.pid) == mounts(Pid::this()));
    supervisors.flat_map(|supervisor| Process::descendants(supervisor.pid)).find(|process| {
        let environment = fs::read(format!("/proc/{}/environ", process.pid)).unwrap_or_default();
        environment_entries(OsStr::from_bytes(&environment)).any(|(name, value)| {
            name == "CRANE_JOB_STATUS" && Path::new(value).starts_with(&spools)
        })
    })
}

/// In another mount namespace, as in a container, the same path is another cluster's.
fn mounts(pid: Pid) -> Option<PathBuf> {
    fs::read_link(format!("/proc/{pid}/ns/mnt")).ok()
}

fn entries(directory: &Path) -> impl Iterator<Item = PathBuf> + use<> {
    fs::read_dir(directory).into_iter().flatten().flatten().map(|entry| entry.path())
}
