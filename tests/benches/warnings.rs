//! How close to its due time each of 200 concurrent jobs is warned. It fails if any is early.
//!
//!     cargo bench --bench warnings
#![allow(clippy::unwrap_used, unreachable_pub)]

#[allow(dead_code, unused_imports)]
#[path = "../harness/mod.rs"]
mod harness;

use std::process::ExitCode;
use std::time::Duration;

use jiff::Timestamp;

use crate::harness::{Cluster, Job};

const JOBS: usize = 200;
/// Long enough for the last job to start before the first is warned.
const LIMIT: Duration = Duration::from_secs(40);
const LEAD: Duration = Duration::from_secs(10);

/// When each event of one job happened, in microseconds since 1970.
struct JobTimes {
    /// Before cbatch was started.
    submitted: i64,
    ready: i64,
    due: i64,
    handled: i64,
    terminated: i64,
}

fn main() -> ExitCode {
    let cluster = Cluster::with(&format!("--cpus {JOBS}"));
    let jobs: Vec<(Timestamp, Job<'_>)> = (0..JOBS).map(|_| submit(&cluster)).collect();

    // Read the end times before any warning is due, so that reading them delays none. The extra
    // second lets each job's status file reach its final value.
    for (_, job) in &jobs {
        cluster.recording(&format!("{job}.signals")).wait_until_ready();
    }
    std::thread::sleep(Duration::from_secs(1));
    let ends: Vec<i64> = jobs.iter().map(|(_, job)| end_time(&cluster, job)).collect();

    // Polling would compete with what is being measured.
    let last_end = ends.iter().max().unwrap() - Timestamp::now().as_microsecond();
    std::thread::sleep(Duration::from_micros(last_end.max(0).unsigned_abs()));

    let times = jobs.iter().zip(ends).map(|((submitted, job), end)| {
        let recording = cluster.recording(&format!("{job}.signals"));
        recording.wait_for_signals(["USR1", "TERM"]);
        let time = |what| recording.times(what)[0].as_microsecond();
        JobTimes {
            submitted: submitted.as_microsecond(),
            ready: time("READY"),
            due: end - LEAD.as_micros() as i64,
            handled: time("USR1"),
            terminated: time("TERM"),
        }
    });
    report(&times.collect::<Vec<_>>())
}

fn submit(cluster: &Cluster) -> (Timestamp, Job<'_>) {
    let options = format!("--time={}s --signal=B:USR1@{}", LIMIT.as_secs(), LEAD.as_secs());
    let script = r#"ln -s "$CRANE_JOB_STATUS" "$CRANE_JOB_ID.status"
        exec recorder "$CRANE_JOB_ID.signals""#;
    (Timestamp::now(), cluster.submit(&options, script))
}

fn end_time(cluster: &Cluster, job: &Job<'_>) -> i64 {
    let status: serde_json::Value = serde_json::from_str(&cluster.read(&format!("{job}.status")))
        .expect("every job should still be running when the last has started");
    (status["end_time"].as_f64().unwrap() * 1e6).round() as i64
}

fn report(jobs: &[JobTimes]) -> ExitCode {
    let count =
        |condition: &dyn Fn(&JobTimes) -> bool| jobs.iter().filter(|job| condition(job)).count();
    let first_warning = jobs.iter().map(|job| job.handled).min().unwrap();
    let last_warning = jobs.iter().map(|job| job.handled).max().unwrap();
    let running = count(&|job| job.ready < first_warning && first_warning < job.terminated);
    let early = count(&|job| job.handled < job.due);
    // This check uses no time that Crane reports: a job cannot start before it is submitted.
    let too_soon = count(&|job| job.handled < job.submitted + (LIMIT - LEAD).as_micros() as i64);

    println!("jobs: {}", jobs.len());
    println!("running at the first warning: {running}");
    println!("first to last warning: {:.1} s", (last_warning - first_warning) as f64 / 1e6);
    println!("early, by the status file: {early}");
    println!("early, by the submission time: {too_soon}");
    let mut lateness: Vec<i64> = jobs.iter().map(|job| job.handled - job.due).collect();
    lateness.sort_unstable();
    for (name, percent) in [("min", 0), ("median", 50), ("p99", 99), ("max", 100)] {
        let rank = (lateness.len() * percent).div_ceil(100).max(1);
        println!("{name} lateness: {:.3} ms", lateness[rank - 1] as f64 / 1e3);
    }
    ExitCode::from(u8::from(early > 0 || too_soon > 0 || running < jobs.len()))
}
