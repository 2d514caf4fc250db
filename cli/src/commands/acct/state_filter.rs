//! sacct's `--state`, which asks what a job was during a span of time, and not what it is now.

use crane_model::{Job, JobState};
use jiff::Timestamp;

pub(super) struct Spell {
    states: Vec<JobState>,
    /// `None` for as far back as there are jobs.
    pub from: Option<Timestamp>,
    pub to: Timestamp,
}

impl Spell {
    /// With no end, the span is the instant of its start. With no start either, that is now, unless
    /// jobs are named.
    pub(super) fn new(
        states: Vec<JobState>,
        (start, end): (Option<Timestamp>, Option<Timestamp>),
        names_jobs: bool,
    ) -> Self {
        let now = Timestamp::now();
        let from = start.or((!names_jobs).then_some(now));
        // A time is given in whole seconds, and includes all of its own.
        let to = end.or(start).unwrap_or(now);
        let to = Timestamp::new(to.as_second(), 999_999_999).unwrap_or(to);
        Self { states, from, to }
    }

    pub(super) fn admits(&self, job: &Job) -> bool {
        let (started, ended) =
            (job.run().map(|run| run.started_at), job.outcome().map(|end| end.at));
        let overlaps = |since: Option<Timestamp>, until: Option<Timestamp>| {
            since.is_some_and(|since| since <= self.to)
                && until.is_none_or(|until| self.from <= Some(until))
        };
        self.states.iter().any(|state| match state {
            JobState::Pending => overlaps(Some(job.submitted_at), started.or(ended)),
            JobState::Running => overlaps(started, ended),
            state if state.is_final() => job.state() == *state && overlaps(ended, ended),
            state => job.state() == *state && overlaps(started, None),
        })
    }
}
