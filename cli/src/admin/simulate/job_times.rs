//! When each job of a replay was submitted, started and ended.

/// A job that ran, in seconds from the log's start.
pub(super) struct JobTimes {
    pub submitted: f64,
    pub started: f64,
    pub ended: f64,
    pub cpus: f64,
}

/// From the first submission to the last end.
pub(super) fn time_range(jobs: &[JobTimes]) -> (f64, f64) {
    jobs.iter()
        .fold((f64::MAX, 0.0), |(first, last), job| (first.min(job.submitted), job.ended.max(last)))
}
