//! Assertions and waits that many tests share.

use std::fs;

use serde_json::Value;

use crate::harness::{Cluster, Job, assert_has, eventually};

/// A script that runs until the file `go` exists.
pub const UNTIL_GO: &str = "until [ -e go ]; do sleep 0.05; done";

#[track_caller]
pub fn assert_says(text: &str, parts: &[&str]) {
    for part in parts {
        assert_has(text, part);
    }
}

/// The line must fail with one line of error output, which has all of `parts`.
#[track_caller]
pub fn assert_refused(cluster: &Cluster, line: &str, parts: &[&str]) {
    let error = cluster.refuse(line);
    assert_eq!(error.lines().count(), 1, "{line}: {error}");
    assert_says(&error, parts);
}

#[track_caller]
pub fn json(cluster: &Cluster, line: &str) -> Value {
    serde_json::from_str(&cluster.run(line)).unwrap()
}

/// The lines of `text`, sorted, for output whose order is not promised.
pub fn sorted(text: &str) -> Vec<&str> {
    let mut lines: Vec<&str> = text.lines().collect();
    lines.sort_unstable();
    lines
}

#[track_caller]
pub fn wait_for_text(cluster: &Cluster, file: &str, part: &str) {
    eventually(|| {
        let text = cluster.read(file);
        text.contains(part).then_some(()).ok_or(format!("{part:?} in {file}, which has {text:?}"))
    });
}

/// Repeats a listing until it has these lines, in any order.
#[track_caller]
pub fn wait_for_rows(cluster: &Cluster, line: &str, rows: &[&str]) {
    let expected = rows.join("\n");
    eventually(|| {
        let text = cluster.run(line);
        (sorted(&text) == sorted(&expected)).then_some(()).ok_or(format!("{rows:?} in:\n{text}"))
    });
}

/// The scheduler runs before a submission or a change is answered, so there is no need to poll.
#[track_caller]
pub fn assert_waits(job: &Job<'_>, reason: &str) {
    let shown = job.show();
    assert_eq!([&shown["state"], &shown["reason"]], ["PENDING", reason], "job {job}");
}

/// Whether the process is there, and is not a zombie.
pub fn is_running(pid: &str) -> bool {
    fs::read_to_string(format!("/proc/{}/stat", pid.trim()))
        .is_ok_and(|stat| !stat.contains(") Z "))
}

pub fn block_on<T>(work: impl Future<Output = T>) -> T {
    tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap().block_on(work)
}
