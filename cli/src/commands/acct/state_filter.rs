//! sacct's `--state`, which selects jobs by the states they were in during a period, and not by their
//! current state.

use crane_model::api::JobInfo;
use crane_model::job::JobState;
use jiff::Timestamp;

pub(super) struct StateFilter {
    states: Vec<JobState>,
    /// `None` for no lower bound.
    pub from: Option<Timestamp>,
    pub to: Timestamp,
}

impl StateFilter {
    /// As in Slurm, the end defaults to the start, and the start to now. If jobs are named, the start
    /// defaults to the beginning of time instead.
    pub(super) fn new(
        states: Vec<JobState>,
        (start, end): (Option<Timestamp>, Option<Timestamp>),
        names_jobs: bool,
    ) -> Self {
        let now = Timestamp::now();
        let from = start.or((!names_jobs).then_some(now));
        // Times are given in whole seconds, so the period includes all of its last second.
        let to = end.or(start).unwrap_or(now);
        let to = Timestamp::new(to.as_second(), 999_999_999).unwrap_or(to);
        Self { states, from, to }
    }

    pub(super) fn matches(&self, job: &JobInfo) -> bool {
        let (started, ended) = (job.started_at, job.end.as_ref().map(|end| end.at));
        let overlaps = |since: Option<Timestamp>, until: Option<Timestamp>| {
            since.is_some_and(|since| since <= self.to)
                && until.is_none_or(|until| self.from <= Some(until))
        };
        self.states.iter().any(|state| match state {
            JobState::Pending => overlaps(Some(job.submitted_at), started.or(ended)),
            JobState::Running => overlaps(started, ended),
            state if state.is_final() => job.state.value == *state && overlaps(ended, ended),
            state => job.state.value == *state && overlaps(started, None),
        })
    }
}
