//! A PostgreSQL server that lasts as long as one test, for the store's tests and the end-to-end ones.
#![allow(clippy::unwrap_used)]

use std::fs::{self, Permissions};
use std::os::unix::fs::PermissionsExt;
use std::path::Path;
use std::process::{Child, Command, Stdio};
use std::time::Duration;

use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;
use tempfile::TempDir;

pub struct Postgres {
    dir: TempDir,
    server: Option<Child>,
}

impl Postgres {
    pub fn start() -> Self {
        let dir = tempfile::Builder::new().prefix("crane-test-").tempdir().unwrap();
        fs::set_permissions(dir.path(), Permissions::from_mode(0o755)).unwrap();
        let mut postgres = Self { dir, server: None };
        postgres.start_again(&[]);
        postgres
    }

    /// Crashes the server if it is running, and starts it with these `NAME=VALUE` settings.
    pub fn start_again(&mut self, settings: &[&str]) {
        self.crash();
        let mut command = Command::new(concat!(env!("CARGO_MANIFEST_DIR"), "/../postgres.sh"));
        command.arg(self.dir.path()).args(settings.iter().flat_map(|setting| ["-c", setting]));
        let mut server = command.stdin(Stdio::null()).spawn().unwrap();
        while !self.psql().arg("--command=").output().unwrap().status.success() {
            assert_eq!(server.try_wait().unwrap(), None, "PostgreSQL did not start");
            std::thread::sleep(Duration::from_millis(50));
        }
        self.server = Some(server);
    }

    /// Stops the server at once, without a checkpoint.
    pub fn crash(&mut self) {
        if let Some(mut server) = self.server.take() {
            kill(Pid::from_raw(server.id().cast_signed()), Signal::SIGQUIT).unwrap();
            server.wait().unwrap();
        }
    }

    /// The directory of the server's socket, and of its `data`.
    pub fn dir(&self) -> &Path {
        self.dir.path()
    }

    pub fn url(&self) -> String {
        format!("postgresql://crane:se%3Acret@/crane?host={}", self.dir.path().display())
    }

    pub fn psql(&self) -> Command {
        let mut command = Command::new("psql");
        command.args(["--no-psqlrc", "--quiet", "--tuples-only", "--no-align", &self.url()]);
        command
    }

    #[track_caller]
    pub fn ask(&self, sql: &str) -> String {
        let output = self.psql().args(["--command", sql]).output().unwrap();
        assert!(output.status.success(), "{output:?}");
        String::from_utf8(output.stdout).unwrap().trim_end().to_owned()
    }
}

impl Drop for Postgres {
    fn drop(&mut self) {
        self.crash();
    }
}
