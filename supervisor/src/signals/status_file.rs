//! `$CRANE_JOB_STATUS`: when the job will end, and why.

use std::path::Path;
use std::time::Duration;
use std::{fs, io};

use crane_model::{Cause, Span, Timers};
use crane_process::monotonic;
use jiff::Timestamp;
use nix::fcntl::{AT_FDCWD, RenameFlags, renameat2};
use serde_json::json;

use crate::launch::exec::Assignment;

/// Replaces the file. Once the end has begun, that is the end that it gives.
pub(crate) fn write(assignment: &Assignment, timers: &Timers) -> io::Result<()> {
    let (elapsed, wall) = (timers.elapsed(monotonic()), Timestamp::now());
    let unix_time = |span: Span| {
        let end: Duration = timers.ending().map(|_| elapsed).or(span.end)?;
        let end = wall.checked_add(end).ok()?.checked_sub(elapsed).ok()?;
        Some(end.as_microsecond() as f64 / 1e6)
    };
    let reason = match timers.ending().unwrap_or(timers.terms().cause()) {
        Cause::TimeLimit | Cause::StepTimeLimit => "time_limit",
        Cause::Preempted => "preempted",
        _ => "cancelled",
    };
    let status = json!({
        "job_id": assignment.key.job.0,
        "end_time": unix_time(Span::of_job(timers.terms())),
        "step_end_time": unix_time(timers.step_span()),
        "reason": reason,
    });
    swap_in(&assignment.dir.job_status(), &format!("{status}\n"))
}

/// A rename over the old file would make ext4 write the new one to disk first.
fn swap_in(path: &Path, text: &str) -> io::Result<()> {
    let Ok(old) = fs::read_to_string(path) else { return fs::write(path, text) };
    if old == text {
        return Ok(());
    }
    let draft = path.with_extension("new");
    fs::write(&draft, text)?;
    match renameat2(AT_FDCWD, &draft, AT_FDCWD, path, RenameFlags::RENAME_EXCHANGE) {
        Ok(()) => fs::remove_file(draft),
        // NFS cannot.
        Err(_) => fs::rename(draft, path),
    }
}
