//! The real cranectld, what it costs, and the real commands that ask it things.

use std::fs::{self, File, Permissions};
use std::os::unix::fs::PermissionsExt;
use std::path::PathBuf;
use std::process::{Child, Command, Stdio};
use std::time::{Duration, Instant};

use crane_model::Site;
use nix::time::clock_getcpuclockid;
use nix::unistd::Pid;
use tempfile::TempDir;

use crate::mix;

pub struct Controller {
    process: Child,
    home: TempDir,
}

impl Controller {
    pub fn start(nodes: usize) -> Self {
        let home = tempfile::Builder::new().prefix("crane-bench-").tempdir().unwrap();
        fs::set_permissions(&home, Permissions::from_mode(0o755)).unwrap();
        fs::write(home.path().join("config.yaml"), mix::configuration(nodes, home.path())).unwrap();
        Self { process: spawn(&home), home }
    }

    pub fn kill_and_start_again(&mut self) {
        self.kill();
        self.process = spawn(&self.home);
    }

    fn kill(&mut self) {
        self.process.kill().unwrap();
        self.process.wait().unwrap();
    }

    pub fn socket(&self) -> PathBuf {
        Site::load(&self.home.path().join("config.yaml")).unwrap().socket()
    }

    /// In bytes. `key` is one in `/proc/PID/status`.
    pub fn memory(&self, key: &str) -> f64 {
        let status = fs::read_to_string(format!("/proc/{}/status", self.process.id())).unwrap();
        let line =
            status.lines().find_map(|line| line.strip_prefix(key)?.strip_prefix(':')).unwrap();
        line.trim_end_matches("kB").trim().parse::<f64>().unwrap() * 1024.0
    }

    pub fn cpu_time(&self) -> Duration {
        let pid = Pid::from_raw(self.process.id().cast_signed());
        clock_getcpuclockid(pid).unwrap().now().unwrap().into()
    }

    /// Runs a command to its end. Returns how long that took, and how many lines it printed.
    pub async fn time(&self, words: &[&str]) -> (Duration, usize) {
        let mut command = crane(&self.home);
        command.args(words).stderr(Stdio::inherit());
        // On a thread of its own, so that the nodes' work is not counted.
        let timed = tokio::task::spawn_blocking(move || {
            let began = Instant::now();
            let output = command.output().unwrap();
            assert!(output.status.success(), "{command:?} failed");
            (began.elapsed(), output.stdout.iter().filter(|byte| **byte == b'\n').count())
        });
        timed.await.unwrap()
    }
}

impl Drop for Controller {
    fn drop(&mut self) {
        self.kill();
    }
}

fn crane(home: &TempDir) -> Command {
    let mut command = Command::new(env!("CARGO_BIN_EXE_crane"));
    command.env("CRANE_CONF", home.path().join("config.yaml")).env("CRANE_RETRY_TIME", "5m");
    command
}

fn spawn(home: &TempDir) -> Child {
    let log = File::options().create(true).append(true).open(home.path().join("log")).unwrap();
    crane(home).args(["cranectld", "--with-parent"]).stderr(log).spawn().unwrap()
}
