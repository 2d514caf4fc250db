//! `$CRANE_JOB_STATUS` says when the job will end, and why. A reader always sees a whole file.

use std::fs;
use std::io::{self, ErrorKind, Write};
use std::path::Path;
use std::time::Duration;

use crane_model::job::{EndReason, Eviction};
use crane_model::warnings::{ClockInterval, Timers};
use crane_process::{create_new_file, free_name, monotonic, read_regular_file};
use jiff::Timestamp;
use nix::fcntl::{AT_FDCWD, RenameFlags, renameat2};
use serde_json::json;

use crate::context::StepContext;

/// Replaces the file. Once the step is ending, the end time is the present.
pub(crate) fn write(context: &StepContext, timers: &Timers) -> io::Result<()> {
    let (elapsed, wall) = (timers.elapsed(monotonic()), Timestamp::now());
    let unix_time = |interval: ClockInterval| {
        let end: Duration = timers.ending().map(|_| elapsed).or(interval.end)?;
        let end = wall.checked_add(end).ok()?.checked_sub(elapsed).ok()?;
        Some(end.as_microsecond() as f64 / 1e6)
    };
    let reason = match timers.ending().unwrap_or(timers.run_control().cause()) {
        _ if timers.is_memory_latest() => "memory",
        _ if timers.eviction() == Some(Eviction::Requested) => "evicted",
        _ if timers.eviction() == Some(Eviction::Shutdown) => "node_shutdown",
        EndReason::Requeued if timers.run_control().cause() == EndReason::Requeued => "requeued",
        EndReason::TimeLimit | EndReason::StepTimeLimit => "time_limit",
        EndReason::Preempted => "preempted",
        _ => "cancelled",
    };
    let status = json!({
        "job_id": context.key.job.0,
        "end_time": unix_time(ClockInterval::of_job(timers.run_control())),
        "step_end_time": unix_time(timers.step_interval()),
        "reason": reason,
    });
    replace(&context.dir.job_status(), &format!("{status}\n"))
}

/// A rename over the old file would make ext4 write the new one to disk first.
fn replace(path: &Path, text: &str) -> io::Result<()> {
    let create = |path| create_new_file(path, 0o644)?.write_all(text.as_bytes());
    let draft = path.with_extension("new");
    match read_regular_file(path) {
        Ok(old) if old == text.as_bytes() => return Ok(()),
        Err(error) if error.kind() == ErrorKind::NotFound => return create(path),
        _ => create(&draft)?,
    }
    match renameat2(AT_FDCWD, &draft, AT_FDCWD, path, RenameFlags::RENAME_EXCHANGE) {
        Ok(()) => free_name(&draft),
        // NFS cannot exchange files.
        Err(_) => fs::rename(draft, path),
    }
}
