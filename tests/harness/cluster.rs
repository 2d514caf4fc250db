//! A personal cluster that is stopped when its test ends.

use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::path::PathBuf;
use std::process::{Command, Stdio};
use std::sync::Arc;

use crane_process::{PidFile, Process};
use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;
use tempfile::TempDir;

use super::{Background, Job, Recording, recording, signals, wait_until};

const CRANE: &str = env!("CARGO_BIN_EXE_crane");

pub struct Cluster {
    /// Holds `cluster`, `home`, and `work`, where commands run.
    root: Arc<TempDir>,
    dir: PathBuf,
    /// In a cluster of several hosts, the command prefix that runs a shell on this host.
    enter: Option<Vec<String>>,
}

pub(super) fn temp_root() -> TempDir {
    let root = tempfile::Builder::new().prefix("crane-test-").tempdir().unwrap();
    fs::set_permissions(root.path(), fs::Permissions::from_mode(0o755)).unwrap();
    for directory in ["work", "home"] {
        fs::create_dir(root.path().join(directory)).unwrap();
    }
    root
}

/// A finished shell line.
#[derive(Debug)]
pub struct Ran {
    pub code: i32,
    pub out: String,
    pub err: String,
}

impl Cluster {
    /// One node with four CPUs.
    pub fn start() -> Self {
        Self::with("--cpus 4")
    }

    /// `options` are `crane up`'s, as a shell reads them. `KillWait` is 2 s unless they set it.
    pub fn with(options: &str) -> Self {
        let root = Arc::new(temp_root());
        let cluster = Self { dir: root.path().join("cluster"), root, enter: None };
        cluster.run(format!("\"$CRANE\" up --dir \"$DIR\" --set KillWait=2 {options}"));
        cluster
    }

    /// A shell on one of [`super::Hosts`]. Dropping it stops nothing.
    pub(super) fn on_host(root: Arc<TempDir>, dir: PathBuf, enter: Vec<String>) -> Self {
        Self { root, dir, enter: Some(enter) }
    }

    /// The `--dir` of the cluster.
    pub fn dir(&self) -> PathBuf {
        self.dir.clone()
    }

    /// A file in the directory where commands and jobs run.
    pub fn path(&self, name: &str) -> PathBuf {
        self.root.path().join("work").join(name)
    }

    /// A bash line, with the commands and `recorder` on its `PATH`, the executable in `$CRANE` and
    /// the cluster's directory in `$DIR`.
    pub fn shell(&self, line: impl AsRef<str>) -> Command {
        let path = format!(
            "{}:{}:/usr/local/bin:/usr/bin:/bin",
            self.dir().join("bin").display(),
            recording::programs().display()
        );
        let enter = self.enter.iter().flatten().map(String::as_str);
        let words: Vec<&str> = enter.chain(["bash", "-c", line.as_ref()]).collect();
        let mut command = Command::new(words[0]);
        command.args(&words[1..]).current_dir(self.path("")).stdin(Stdio::null()).env_clear();
        command.env("PATH", path).env("HOME", self.root.path().join("home")).env("TZ", "UTC");
        command
            .env("CRANE", CRANE)
            .env("DIR", self.dir())
            .env("CRANE_CONF", self.dir().join("config.yaml"));
        signals::reset_on_exec(&mut command);
        command
    }

    pub fn attempt(&self, line: impl AsRef<str>) -> Ran {
        let output = self.shell(line).output().unwrap();
        let text = |bytes: &[u8]| String::from_utf8_lossy(bytes).into_owned();
        Ran {
            code: output.status.code().unwrap_or(-1),
            out: text(&output.stdout),
            err: text(&output.stderr),
        }
    }

    /// Runs a line that must succeed, and returns its output without the last line end.
    #[track_caller]
    pub fn run(&self, line: impl AsRef<str>) -> String {
        let ran = self.attempt(&line);
        assert_eq!(ran.code, 0, "{}: {ran:?}", line.as_ref());
        ran.out.trim_end_matches('\n').to_owned()
    }

    /// Runs a line that must fail with nothing on its output, and returns its error output.
    #[track_caller]
    pub fn refuse(&self, line: impl AsRef<str>) -> String {
        let ran = self.attempt(&line);
        assert!(ran.code != 0 && ran.out.is_empty(), "{}: {ran:?}", line.as_ref());
        ran.err
    }

    /// Starts one command, with any redirections, and does not wait for it.
    pub fn spawn(&self, command: impl AsRef<str>) -> Background {
        let line = format!("exec >>background.out 2>&1; exec {}", command.as_ref());
        Background(self.shell(line).spawn().unwrap())
    }

    /// Like [`Self::spawn`], with the command's streams in the files `NAME.out` and `NAME.err`.
    pub fn spawn_named(&self, name: &str, command: &str) -> Background {
        self.spawn(format!("{command} >{name}.out 2>{name}.err"))
    }

    /// Submits `body` as a bash script.
    #[track_caller]
    pub fn submit(&self, options: &str, body: &str) -> Job<'_> {
        let line = format!(
            "cbatch --parsable {options} <<'END_OF_SCRIPT'\n#!/bin/bash\n{body}\nEND_OF_SCRIPT"
        );
        self.job(self.run(line))
    }

    pub fn job(&self, id: impl ToString) -> Job<'_> {
        Job::new(self, id.to_string())
    }

    /// What `recorder NAME` has seen.
    pub fn recording(&self, name: &str) -> Recording {
        Recording::new(self.path(name))
    }

    #[track_caller]
    pub fn wait_until_ready(&self, recorders: &[&str]) {
        recorders.iter().for_each(|name| self.recording(name).wait_until_ready());
    }

    /// Each of the recorders has had exactly these signals.
    #[track_caller]
    pub fn assert_signals(&self, recorders: &[&str], expected: &[&str]) {
        for name in recorders {
            assert_eq!(self.recording(name).signals(), expected, "in {name}");
        }
    }

    /// Waits until the file holds a whole line, and returns it without the last line end.
    #[track_caller]
    pub fn wait_for_file(&self, name: &str) -> String {
        wait_until(name, || self.read(name).ends_with('\n'));
        self.read(name).trim_end().to_owned()
    }

    /// The running process whose pid a job writes to the file.
    #[track_caller]
    pub fn process(&self, file: &str) -> Process {
        Process::find(Pid::from_raw(self.wait_for_file(file).parse().unwrap())).unwrap()
    }

    /// Empty if there is no such file.
    pub fn read(&self, name: &str) -> String {
        String::from_utf8_lossy(&fs::read(self.path(name)).unwrap_or_default()).into_owned()
    }

    pub fn write(&self, name: &str, contents: impl AsRef<[u8]>) {
        fs::write(self.path(name), contents).unwrap();
    }

    /// `daemon` is `cranectld` or, for example, `craned-n1`.
    pub fn pid(&self, daemon: &str) -> Option<Pid> {
        PidFile::holder(&self.dir().join(format!("run/{daemon}.pid"))).unwrap()
    }

    /// Kills a daemon with SIGKILL, and waits until it has gone.
    pub fn kill(&self, daemon: &str) {
        self.signal(daemon, Signal::SIGKILL);
        wait_until("the daemon to die", || self.pid(daemon).is_none());
    }

    pub fn signal(&self, daemon: &str, signal: Signal) {
        kill(self.pid(daemon).unwrap(), signal).unwrap();
    }

    /// Restarts whichever daemons are missing.
    pub fn up(&self) {
        self.run("crane up --dir \"$DIR\"");
    }
}

impl Drop for Cluster {
    fn drop(&mut self) {
        if self.enter.is_some() {
            return;
        }
        if std::thread::panicking() {
            eprintln!("{}", self.attempt("cacct; tail -n 20 *.out \"$DIR\"/log/*.log").out);
        }
        // A test may have left a daemon stopped.
        for entry in fs::read_dir(self.dir().join("run")).into_iter().flatten().flatten() {
            if let Ok(Some(pid)) = PidFile::holder(&entry.path()) {
                kill(pid, Signal::SIGCONT).ok();
            }
        }
        let down = self.attempt("\"$CRANE\" down --dir \"$DIR\"");
        assert!(down.code == 0 || std::thread::panicking(), "{down:?}");
    }
}
