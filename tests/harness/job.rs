//! A submitted job, seen through the commands.

use std::fmt;

use jiff::Timestamp;
use serde_json::Value;

use super::{Cluster, eventually};

/// A time limit that puts the job's end, and any warning with a lead of `1h`, far in the future. The
/// test shortens the limit once the job's processes are ready, however slowly they start.
pub const LONG_LIMIT: &str = "--time=2h";

/// Displays as the job id.
pub struct Job<'a> {
    cluster: &'a Cluster,
    id: String,
}

impl<'a> Job<'a> {
    pub(super) fn new(cluster: &'a Cluster, id: String) -> Self {
        Self { cluster, id }
    }

    /// What `ccontrol --json show job` says of the job.
    pub fn show(&self) -> Value {
        let shown: Value =
            serde_json::from_str(&self.cluster.run(format!("ccontrol --json show job {self}")))
                .unwrap();
        shown[0].clone()
    }

    /// One of the text fields of [`Self::show`].
    pub fn field(&self, key: &str) -> String {
        self.show()[key].as_str().unwrap().to_owned()
    }

    #[track_caller]
    pub fn wait_for_state(&self, wanted: &str) {
        let state = eventually(|| {
            Some(self.field("state"))
                .filter(|state| state == wanted || is_final(state))
                .ok_or(format!("job {self} to be {wanted}"))
        });
        assert_eq!(state, wanted, "{:#}", self.show());
    }

    #[track_caller]
    pub fn wait_for_reason(&self, wanted: &str) {
        eventually(|| match self.field("reason") {
            reason if reason == wanted => Ok(()),
            reason => Err(format!("job {self} to wait for {wanted}, not {reason}")),
        });
    }

    /// Waits for the job to end, and returns its state and exit code, such as `TIMEOUT 0:15`.
    #[track_caller]
    pub fn result(&self) -> String {
        eventually(|| {
            let shown = self.show();
            let [state, exit_code] = ["state", "exit_code"].map(|key| shown[key].as_str().unwrap());
            if is_final(state) {
                Ok(format!("{state} {exit_code}"))
            } else {
                Err(format!("job {self} to end"))
            }
        })
    }

    /// Runs `ccontrol update`, and returns what that prints.
    #[track_caller]
    pub fn update(&self, change: impl fmt::Display) -> String {
        self.cluster.run(format!("ccontrol update JobId={self} {change}"))
    }

    /// Makes a [`LONG_LIMIT`] job's warnings overdue, and leaves its end far off.
    #[track_caller]
    pub fn warn_now(&self) {
        self.update("TimeLimit=30m");
    }

    /// Cuts the limit to a second, and returns the [`Self::result`].
    #[track_caller]
    pub fn time_out(&self) -> String {
        self.update("TimeLimit=1s");
        self.result()
    }

    /// The job's elapsed time, in seconds.
    pub fn elapsed(&self) -> f64 {
        self.show()["elapsed"].as_f64().unwrap()
    }

    /// An elapsed time, in whole seconds, that the job reaches no sooner than `seconds` from now.
    pub fn seconds_ahead(&self, seconds: u64) -> u64 {
        self.elapsed().ceil() as u64 + seconds
    }

    /// When the controller started the job, which is just before elapsed time began to count.
    pub fn started(&self) -> Timestamp {
        let shown = self.show();
        let mut events = shown["events"].as_array().unwrap().iter();
        let started = events.find(|event| event["event"] == "Started").unwrap();
        started["at"].as_str().unwrap().parse().unwrap()
    }

    /// The `Warning=` lines of `ccontrol show job`, without their times.
    pub fn warnings(&self) -> Vec<String> {
        let shown = self.cluster.run(format!("ccontrol show job {self}"));
        let without_times = |line: &str| {
            let words = line.split(' ');
            let words =
                words.filter(|word| !word.starts_with("Due=") && !word.starts_with("Sent="));
            words.collect::<Vec<_>>().join(" ")
        };
        shown
            .lines()
            .filter_map(|line| line.trim().strip_prefix("Warning="))
            .map(without_times)
            .collect()
    }

    /// The state and exit code of each step, such as `batch TIMEOUT 0:15`, sorted.
    pub fn steps(&self) -> Vec<String> {
        let shown = self.cluster.run(format!("ccontrol --json show step {self}"));
        let describe = |step: &Value| {
            let fields = ["step_id", "state", "exit_code"].map(|key| step[key].to_string());
            fields.join(" ").replace('"', "")
        };
        let steps: Vec<Value> = serde_json::from_str(&shown).unwrap();
        let mut steps: Vec<String> = steps.iter().map(describe).collect();
        steps.sort();
        steps
    }

    /// The state and reason of each run, such as `REQUEUED Preempted`, oldest first.
    pub fn runs(&self) -> Vec<String> {
        let listed = self.cluster.run(format!("cacct -XNP -o State,Reason -j {self}"));
        listed.lines().map(|line| line.replace('|', " ")).collect()
    }

    /// The contents of the job's default output file.
    pub fn output(&self) -> String {
        self.cluster.read(&format!("Crane-{self}.out"))
    }
}

fn is_final(state: &str) -> bool {
    !["PENDING", "RUNNING", "SUSPENDED", "COMPLETING"].contains(&state)
}

impl fmt::Display for Job<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.id.fmt(f)
    }
}
