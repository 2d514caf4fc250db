//! Builds `recorder.c`, and reads what it wrote.

use std::fs;
use std::os::unix::fs::symlink;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::OnceLock;

use crane_model::warnings::SignalNumber;
use jiff::Timestamp;

use super::{eventually, wait_until};

/// The directory that holds `recorder`, `await` and `traps.sh`.
pub(super) fn programs() -> &'static Path {
    static DIRECTORY: OnceLock<PathBuf> = OnceLock::new();
    DIRECTORY.get_or_init(|| {
        let directory = Path::new(env!("CARGO_TARGET_TMPDIR")).join("programs");
        fs::create_dir_all(&directory).unwrap();
        let harness = Path::new(env!("CARGO_MANIFEST_DIR")).join("../tests/harness");
        // The virtual machine of `qemu.sh` is given the programs, and neither sources nor compiler.
        if !harness.exists() {
            return directory;
        }
        // Another test process may be running the last build.
        let draft = directory.join(format!("recorder.{}", std::process::id()));
        let built = Command::new("cc")
            .args(["-Wall", "-Wextra", "-Werror", "-o"])
            .args([&draft, &harness.join("recorder.c")])
            .status();
        assert!(built.unwrap().success());
        fs::rename(&draft, directory.join("recorder")).unwrap();
        for (source, name) in [("traps.sh", "traps.sh"), ("await.sh", "await")] {
            symlink(harness.join(source), &draft).unwrap();
            fs::rename(&draft, directory.join(name)).unwrap();
        }
        directory
    })
}

/// The log of one recorder.
pub struct Recording(PathBuf);

impl Recording {
    pub(super) fn new(path: PathBuf) -> Self {
        Self(path)
    }

    /// `READY`, and then each signal's name, with the time.
    pub fn entries(&self) -> Vec<(String, Timestamp)> {
        let text = fs::read_to_string(&self.0).unwrap_or_default();
        let entry = |line: &str| {
            let (what, time) = line.split_once(' ').unwrap();
            let name =
                what.parse::<SignalNumber>().map_or(what.to_owned(), |signal| signal.to_string());
            (name, Timestamp::from_microsecond(time.parse().unwrap()).unwrap())
        };
        text.lines().map(entry).collect()
    }

    /// The signals so far, except CONT, whose order beside TERM is the kernel's choice.
    pub fn signals(&self) -> Vec<String> {
        self.entries()
            .into_iter()
            .map(|(name, _)| name)
            .filter(|name| name != "READY" && name != "CONT")
            .collect()
    }

    /// Each time that the signal, or `READY`, came.
    pub fn times(&self, wanted: &str) -> Vec<Timestamp> {
        self.entries()
            .into_iter()
            .filter(|(name, _)| name == wanted)
            .map(|(_, time)| time)
            .collect()
    }

    /// The signal last came `seconds` or more after `start`.
    #[track_caller]
    pub fn assert_not_before(&self, signal: &str, start: Timestamp, seconds: u64) {
        let after = self.times(signal).last().unwrap().duration_since(start).as_secs_f64();
        assert!(after >= seconds as f64, "{signal} after {after} s, not {seconds}: {:?}", self.0);
    }

    #[track_caller]
    pub fn wait_until_ready(&self) {
        wait_until("the recorder to start", || !self.times("READY").is_empty());
    }

    /// Waits for as many signals as are expected, which must then be the ones that it has.
    #[track_caller]
    pub fn wait_for_signals<const N: usize>(&self, expected: [&str; N]) {
        let signals = eventually(|| {
            let signals = self.signals();
            if signals.len() >= N {
                Ok(signals)
            } else {
                Err(format!("{expected:?} in {:?}, which has {signals:?}", self.0))
            }
        });
        assert_eq!(signals, expected, "in {:?}", self.0);
    }
}
