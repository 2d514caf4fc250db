//! After a commit fails, the writer finds out for good whether it took effect.

use std::cell::Cell;
use std::ffi::{c_int, c_void};
use std::time::Duration;

use crane_ctld::testing::store::{Store, is_cut_off};
use crane_test_postgres::Postgres;
use nix::errno::Errno;
use nix::libc;

use crate::fixture::{Fixture, commit, contents, fill, next_batch};

on_both![a_commit_that_fails_leaves_nothing_and_the_next_one_works];

fn a_commit_that_fails_leaves_nothing_and_the_next_one_works(fixture: &Fixture) {
    let mut store = fixture.take_over();
    let (_, earlier) = fill(&mut store, 1);
    let before = contents(&mut store);
    let (effects, mut submissions) = next_batch(&mut store, 50);
    submissions.extend(earlier);
    assert!(!is_cut_off(&commit(&mut store, &effects, &submissions).unwrap_err()));
    assert!(!store.was_written(2).unwrap());
    assert_eq!(contents(&mut store), before);
    commit(&mut store, &effects, &submissions[..50]).unwrap();
    assert_eq!(store.snapshot().unwrap().last_job, 51);
}

thread_local! {
    static FSYNC_FAILS: Cell<bool> = const { Cell::new(false) };
 static IS_OVER_QUOTA: Cell<bool> = const { Cell::new(false) };
}

/// SQLite is linked into this executable, so it calls this function in place of the C library's.
// SAFETY: it has the signature of the function that it replaces.
#[allow(unsafe_code)]
#[unsafe(no_mangle)]
extern "C" fn fsync(descriptor: c_int) -> c_int {
    if FSYNC_FAILS.get() {
        Errno::EIO.set();
        return -1;
    }
    // SAFETY: the system call takes no pointers.
    unsafe { libc::syscall(libc::SYS_fsync, descriptor) as c_int }
}

// SAFETY: it has the signature of the function that it replaces.
#[allow(unsafe_code)]
#[unsafe(no_mangle)]
extern "C" fn pwrite64(descriptor: c_int, data: *const c_void, size: usize, offset: i64) -> isize {
    if IS_OVER_QUOTA.get() {
        Errno::EDQUOT.set();
        return -1;
    }
    // SAFETY: the arguments are the caller's own, and the kernel checks the pointer.
    unsafe { libc::syscall(libc::SYS_pwrite64, descriptor, data, size, offset) as isize }
}

#[test]
fn a_commit_over_a_quota_is_known_to_be_unwritten_without_another_write() {
    let fixture = Fixture::sqlite();
    let mut store = fixture.take_over();
    fill(&mut store, 1);
    let (effects, submissions) = next_batch(&mut store, 50);
    IS_OVER_QUOTA.set(true);
    commit(&mut store, &effects, &submissions).unwrap_err();
    assert!(!store.was_written(2).unwrap());
    IS_OVER_QUOTA.set(false);
    assert_eq!(last_batch_after_crash(&fixture), 1);
}

/// The last batch that a controller would find if this one crashed now. SQLite rebuilds its shared
/// memory from the WAL after a crash, so that file is left out.
fn last_batch_after_crash(fixture: &Fixture) -> u64 {
    let copy = Fixture::sqlite();
    let (from, to) = (fixture.config.paths.store(), copy.config.paths.store());
    std::fs::create_dir_all(to.parent().unwrap()).unwrap();
    for extension in ["db", "db-wal"] {
        std::fs::copy(from.with_extension(extension), to.with_extension(extension)).unwrap();
    }
    copy.take_over().last_batch()
}

#[test]
fn a_commit_whose_fsync_failed_cannot_return_after_a_crash_once_it_is_reported_unwritten() {
    let fixture = Fixture::sqlite();
    let mut store = fixture.take_over();
    // An open snapshot keeps the WAL from restarting, which would add an earlier `fsync`.
    let mut reader = fixture.location().connect_to_read().unwrap();
    reader.script("BEGIN; SELECT * FROM cluster").unwrap();
    fill(&mut store, 1);
    let (effects, submissions) = next_batch(&mut store, 50);

    FSYNC_FAILS.set(true);
    commit(&mut store, &effects, &submissions).unwrap_err();
    FSYNC_FAILS.set(false);
    // Readers do not see the batch, and yet it is on disk.
    assert_eq!((store.snapshot().unwrap().last_job, last_batch_after_crash(&fixture)), (1, 2));

    FSYNC_FAILS.set(true);
    store.was_written(2).unwrap_err();
    FSYNC_FAILS.set(false);
    assert!(!store.was_written(2).unwrap());
    assert_eq!(last_batch_after_crash(&fixture), 1);
    commit(&mut store, &effects, &submissions).unwrap();
    assert_eq!(last_batch_after_crash(&fixture), 2);
}

/// Runs `action` inside the `COMMIT` of each transaction that adds a step.
fn during_commit(server: &Postgres, action: &str) {
    server.ask(&format!(
        "CREATE FUNCTION fault() RETURNS trigger LANGUAGE plpgsql
            AS $$BEGIN {action}; RETURN NULL; END$$;
        CREATE CONSTRAINT TRIGGER fault AFTER INSERT ON steps INITIALLY DEFERRED
            FOR EACH ROW EXECUTE FUNCTION fault()"
    ));
}

#[test]
#[ignore = "needs PostgreSQL"]
fn a_commit_that_lost_its_connection_before_it_was_written_is_reported_unwritten() {
    let fixture = Fixture::postgresql();
    let mut store = fixture.take_over();
    let disconnect = "PERFORM pg_terminate_backend(pg_backend_pid()); PERFORM pg_sleep(60)";
    during_commit(fixture.server.as_ref().unwrap(), disconnect);
    let (effects, submissions) = next_batch(&mut store, 1);
    assert!(is_cut_off(&commit(&mut store, &effects, &submissions).unwrap_err()));
    assert!(!store.was_written(1).unwrap());
    assert_eq!((store.last_batch(), store.snapshot().unwrap().last_job), (0, 0));
}

#[test]
#[ignore = "needs PostgreSQL"]
fn a_commit_that_lost_its_connection_after_it_was_written_is_reported_written() {
    // The commit is written, and then waits for a replica that does not exist.
    let mut server = Postgres::start();
    server.start_again(&["synchronous_standby_names=missing", "synchronous_commit=local"]);
    let fixture = Fixture::new(Some(server));
    let (mut store, server) = (fixture.take_over(), fixture.server.as_ref().unwrap());
    during_commit(server, "SET LOCAL synchronous_commit = on");
    let (effects, submissions) = next_batch(&mut store, 1);
    let disconnect =
        "SELECT pg_terminate_backend(pid) FROM pg_stat_activity WHERE wait_event = 'SyncRep'";
    std::thread::scope(|scope| {
        let committing = scope.spawn(|| commit(&mut store, &effects, &submissions));
        while !committing.is_finished() {
            server.ask(disconnect);
            std::thread::sleep(Duration::from_millis(20));
        }
        assert!(is_cut_off(&committing.join().unwrap().unwrap_err()));
    });
    assert!(store.was_written(1).unwrap());
    assert_eq!((store.last_batch(), store.snapshot().unwrap().last_job), (1, 1));
}
