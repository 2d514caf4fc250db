//! Whole stores: a backup of a live one, and a file's contents into an empty one.

use std::fs::File;
use std::path::Path;

use anyhow::{Context, Result, ensure};
use crane_model::{Config, Paths, Printable};
use crane_process::PidFile;
use tempfile::{NamedTempFile, TempPath};

use super::schema::{self, TABLES};
use super::sql::{Connection, Location, Value, values};

/// Rows are sent together until they hold this many bytes.
const AT_ONCE: usize = 256 << 10;

const USED: &str = "it has been used, and only an empty store is filled";

/// Makes a file a backup: it has no identity, and no WAL beside it.
const SEAL: &str = "UPDATE cluster SET identity = 0; PRAGMA journal_mode = DELETE";

/// Writes the store as it is at one moment to a new SQLite file, and returns how many jobs it has.
/// The file has no identity, so that nodes never take its job ids for those of their steps.
pub fn back_up(config: &Config, file: &Path) -> Result<u64> {
    ensure!(!file.exists(), "{} exists, and was left alone", Printable(file));
    let (source, file) = (Location::of(config), std::path::absolute(file)?);
    let draft = draft_beside(&file)?;
    let mut backup = duplicate(&source, &draft).with_context(|| format!("cannot copy {source}"))?;
    backup.script(SEAL)?;
    let jobs = count_jobs(&mut backup)?;
    drop(backup);
    draft.persist_noclobber(&file)?;
    File::open(file.parent().unwrap_or(&file))?.sync_all()?;
    Ok(jobs)
}

/// Makes an empty store one that controllers will use.
pub fn create(config: &Config) -> Result<()> {
    let target = Location::of(config);
    let begin = || {
        config.database.as_ref().map(|_| check_no_sqlite_store(&config.paths)).transpose()?;
        inaugurate(&mut schema::open(&target)?, values![0_u64, 1_u64])
    };
    begin().with_context(|| format!("cannot create a store in {target}"))
}

/// Refuses to begin on PostgreSQL without the jobs that SQLite has.
pub(super) fn check_no_sqlite_store(paths: &Paths) -> Result<()> {
    ensure!(
        !paths.store().exists(),
        "the jobs are still in {} (run `crane store import`, or move that file away)",
        Printable(paths.store())
    );
    Ok(())
}

/// Refuses to begin again on SQLite, after a move from it.
pub(crate) fn check_not_moved(Config { paths, .. }: &Config) -> Result<()> {
    ensure!(
        paths.store().exists() || !paths.former_store().exists(),
        "it has moved to PostgreSQL (set Database, or import a backup)"
    );
    Ok(())
}

/// Fills the empty store from a SQLite file, and returns how many jobs it has. If the file is this
/// controller's former store, it becomes a backup, since its jobs must not run from both.
pub fn import(config: &Config, file: &Path) -> Result<u64> {
    let _stopped =
        PidFile::claim(&config.paths.controller_pid()).context("stop cranectld first")?;
    let target = Location::of(config);
    let fill = || {
        // SQLite would not say why it cannot open it.
        std::fs::metadata(file)?;
        let draft = draft_beside(&config.paths.controller_pid())?;
        drop(duplicate(&Location::File(file.to_owned()), &draft)?);
        let mut source = schema::open(&Location::File(draft.to_path_buf()))?;
        // Only now, so that a bad file leaves no empty store behind.
        let mut store = schema::open(&target)?;
        // A store that is in use must not be migrated under its leader.
        ensure!(store.first("SELECT epoch FROM cluster", values![])? == Some(0), USED);
        schema::migrate(&mut store)?;
        copy(&mut source, &mut store)?;
        let own = config.paths.store();
        if own.canonicalize().ok() == Some(file.canonicalize()?) {
            Location::File(own.clone()).connect()?.script(SEAL)?;
            std::fs::rename(own, config.paths.former_store())?;
        }
        count_jobs(&mut store)
    };
    fill().with_context(|| format!("cannot import {} into {target}", Printable(file)))
}

/// Only its owner can read it.
fn draft_beside(file: &Path) -> Result<TempPath> {
    let draft = NamedTempFile::new_in(file.parent().unwrap_or(file));
    Ok(draft.with_context(|| format!("cannot write beside {}", Printable(file)))?.into_temp_path())
}

fn duplicate(source: &Location, empty_file: &Path) -> Result<Connection> {
    let (mut original, target) = (source.connect_to_read()?, Location::File(empty_file.to_owned()));
    let is_current = schema::pending(&mut original)?.is_empty();
    original.first::<u64>("SELECT epoch FROM cluster", values![]).context("it is not a store")?;
    if let Location::File(_) = source {
        let name = empty_file.as_os_str().as_encoded_bytes();
        original.execute("VACUUM INTO CAST(?1 AS TEXT)", values![name])?;
        return target.connect();
    }
    ensure!(is_current, "it has an older format (take the backup with the version that runs)");
    let mut duplicate = schema::open(&target)?;
    copy(&mut original, &mut duplicate).map(|()| duplicate)
}

fn copy(source: &mut Connection, target: &mut Connection) -> Result<()> {
    source.reading(|source| {
        target.writing(|target| {
            let tenure = source.rows("SELECT identity, epoch FROM cluster", values![], |row| {
                Ok(values![row.get::<i64>(0)?, row.get::<u64>(1)?.max(1)])
            })?;
            inaugurate(target, tenure.concat())?;
            target.script("DELETE FROM counters")?;
            TABLES.iter().try_for_each(|table| copy_table(table, source, target))?;
            target.script(target.pick(
                "",
                "SELECT setval(pg_get_serial_sequence('events', 'position'), max(position)) FROM events",
            ))
        })
    })
}

/// Gives an empty store its identity and epoch.
fn inaugurate(store: &mut Connection, tenure: Vec<Value>) -> Result<()> {
    let sql = "UPDATE cluster SET identity = ?1, epoch = ?2 WHERE epoch = 0 RETURNING epoch";
    store.first::<u64>(sql, tenure)?.map(drop).context(USED)
}

fn copy_table(table: &str, source: &mut Connection, target: &mut Connection) -> Result<()> {
    let mut insert = |rows: Vec<Vec<Value>>| {
        let columns = 1..=rows.first().map_or(0, Vec::len);
        let places: Vec<String> = columns.map(|column| format!("?{column}")).collect();
        let sql = format!("INSERT INTO {table} VALUES ({})", places.join(", "));
        target.execute_all(rows.into_iter().map(|row| (sql.as_str(), row)))
    };
    let (mut rows, mut bytes) = (Vec::new(), 0);
    source.each(&format!("SELECT * FROM {table}"), values![], |row| {
        rows.push((0..row.0.len()).map(|column| row.get(column)).collect::<Result<_>>()?);
        bytes += row.0.iter().map(|value| value.as_bytes().map_or(8, <[u8]>::len)).sum::<usize>();
        if bytes < AT_ONCE {
            return Ok(());
        }
        bytes = 0;
        insert(std::mem::take(&mut rows))
    })?;
    insert(rows)
}

fn count_jobs(store: &mut Connection) -> Result<u64> {
    Ok(store.first("SELECT count(DISTINCT id) FROM jobs", values![])?.unwrap_or_default())
}
