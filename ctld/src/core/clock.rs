//! The controller's knowledge of a job's clock, which the primary step's first supervisor owns.
//!
//! A report takes time to arrive, so a clock that is anchored on one is behind the truth and never
//! ahead of it. That is why a later step's warning cannot be early.

use std::time::Duration;

use crane_model::{Action, ClockReading, JobState, Part, Progress, Step, Timing};

use super::journal::Journal;
use super::{Live, Now};

/// After this long, two hosts' clocks may have drifted apart by a millisecond.
const ANCHOR_LIFE: Duration = Duration::from_secs(20);

/// How close to a warning a new step must be for it to matter which came first.
const CLOSE_CALL: Duration = Duration::from_secs(1);

#[derive(Clone, Copy, Debug)]
pub(super) struct Anchor {
    /// It says nothing about later revisions, which may have stopped the clock.
    revision: u32,
    elapsed: Duration,
    /// The controller's monotonic clock.
    at: Duration,
}

impl Live {
    /// The job's clock, if a supervisor has reported it under the current terms.
    pub(super) fn anchored_clock(&self, now: Now) -> Option<Duration> {
        let terms = &self.job.terms;
        let anchor = self.anchor.filter(|anchor| anchor.revision == terms.revision)?;
        Some(
            anchor.elapsed
                + if terms.suspended {
                    Duration::ZERO
                } else {
                    now.monotonic.saturating_sub(anchor.at)
                },
        )
    }

    /// The clock to launch a part by, or `None` if it must wait for a report.
    pub(super) fn launch_clock(&self, now: Now) -> Option<Duration> {
        let report_will_come =
            self.owner_part().is_some() || self.parts().any(|(_, part)| is_supervised(part));
        self.anchored_clock(now).or((!report_will_come).then(|| self.job.elapsed(now.wall)))
    }

    /// Takes the clock from a running supervisor whose report is `age` old. Others are heard only
    /// once the owner's tasks have ended.
    pub(super) fn hear_clock(
        &mut self,
        from_owner: bool,
        timing: &Timing,
        age: Duration,
        now: Now,
    ) {
        let revision = self.job.terms.revision;
        if timing.terms.revision != revision || (!from_owner && self.owner_part().is_some()) {
            return;
        }
        let reported = timing.elapsed + if timing.terms.suspended { Duration::ZERO } else { age };
        let elapsed = reported.max(self.anchored_clock(now).unwrap_or_default());
        self.anchor = Some(Anchor { revision, elapsed, at: now.monotonic });
        if let Some(run) = self.job.running_mut().filter(|run| run.ending.is_none()) {
            run.clock = ClockReading { elapsed, at: now.wall };
        }
    }

    /// Has the supervisors report afresh before new steps launch, if the anchor is old or a warning
    /// is about due. A step that a warning's handler started must be known to come after it.
    pub(super) fn confirm_clock_if_it_matters(&mut self, journal: &mut Journal, now: Now) {
        let (Some(anchor), Some(elapsed)) = (self.anchor, self.anchored_clock(now)) else { return };
        let mut due = self.job.warnings().into_iter().filter_map(|(_, plan)| plan.due());
        if now.monotonic.saturating_sub(anchor.at) > ANCHOR_LIFE
            || due.any(|due| due <= elapsed + CLOSE_CALL)
        {
            self.revise(journal);
        }
    }

    /// Sends the job's terms to every supervisor as a new revision, which each answers with a report.
    pub(super) fn revise(&mut self, journal: &mut Journal) {
        journal.job_changed(self.job.id);
        if self.job.state() == JobState::Pending {
            return;
        }
        self.job.terms.revision += 1;
        for (step, part) in self.parts().filter(|(_, part)| is_supervised(part)) {
            journal.order(
                &part.share.node,
                step.key,
                Action::Revise { terms: self.job.terms, anchor: None },
            );
        }
    }

    /// The part that owns the clock, until its end begins.
    fn owner_part(&self) -> Option<&Part> {
        let first = self.steps.get(&self.job.primary_step())?.parts.first();
        first.filter(|part| part.progress == Progress::Running)
    }

    pub(super) fn parts(&self) -> impl Iterator<Item = (&Step, &Part)> {
        self.steps.values().flat_map(|step| step.parts.iter().map(move |part| (&**step, part)))
    }
}

pub(super) fn owns_clock(step: &Step, part_index: usize) -> bool {
    step.role.is_primary() && part_index == 0
}

/// The part has been launched, and its end has not begun.
pub(super) fn is_supervised(part: &Part) -> bool {
    part.boot.is_some() && part.progress == Progress::Running
}
