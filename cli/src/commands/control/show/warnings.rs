//! What became of each of a job's warnings, and what is still to come.

use std::time::Duration;

use crane_model::{
    Delivery, EventKind, JobReport, JobState, NodeName, Plan, SignalSpec, Step, StepId, Warning,
};
use jiff::Timestamp;

use crate::commands::control::line::Line;
use crate::format::value::Value;

/// Supervisors that count a grace from when each heard of it differ by less than this.
const SAME_ROUND: Duration = Duration::from_millis(500);

/// The story of one warning in one run.
pub(crate) struct Fate<'a> {
    pub spec: SignalSpec,
    /// The step whose own warning it is.
    pub step: Option<&'a Step>,
    pub rounds: Vec<Round<'a>>,
    pub prospect: Prospect,
}

/// One sending of a warning, over all steps and nodes. It has the time of the first of them.
pub(crate) struct Round<'a> {
    pub at: Timestamp,
    pub sendings: Vec<Sending<'a>>,
}

pub(crate) struct Sending<'a> {
    pub step: StepId,
    pub node: &'a NodeName,
    pub delivery: &'a Delivery,
}

/// Whether a warning is still to be sent. Moments are readings of the job's clock.
#[derive(Clone, Copy)]
pub(crate) enum Prospect {
    Armed(Duration),
    /// Its rounds say all that there is to say.
    Spent,
    EndedFirst(Duration),
    DueBeforeStep,
    NoTimeLimit,
    LeadLongerThanLimit,
}

impl Round<'_> {
    pub(crate) fn reached(&self) -> u32 {
        self.sendings.iter().map(|sending| sending.delivery.reached).sum()
    }
}

/// The job's warnings, and then its steps' own.
pub(crate) fn fates(report: &JobReport) -> Vec<Fate<'_>> {
    let job = &report.job;
    let jobs = job.warnings().into_iter().map(|planned| (None, planned));
    let own = report.steps.iter().flat_map(|step| {
        step.planned_warnings(&job.terms).into_iter().map(move |planned| (Some(step), planned))
    });
    jobs.chain(own).map(|(step, (warning, plan))| fate(report, step, warning, plan)).collect()
}

fn fate<'a>(
    report: &'a JobReport,
    step: Option<&'a Step>,
    Warning { spec, .. }: Warning,
    plan: Plan,
) -> Fate<'a> {
    let is_over =
        report.job.state() > JobState::Suspended || step.is_some_and(|step| step.outcome.is_some());
    let rounds = rounds(report, spec, step.map(|step| step.key.step));
    let prospect = match plan {
        Plan::Due(due) if !is_over => Prospect::Armed(due),
        Plan::Due(_) | Plan::Spent if !rounds.is_empty() => Prospect::Spent,
        Plan::Due(due) => Prospect::EndedFirst(due),
        Plan::Spent => Prospect::DueBeforeStep,
        Plan::NoLimit => Prospect::NoTimeLimit,
        Plan::LeadExceedsLimit => Prospect::LeadLongerThanLimit,
    };
    Fate { spec, step, rounds, prospect }
}

fn rounds(report: &JobReport, spec: SignalSpec, own_step: Option<StepId>) -> Vec<Round<'_>> {
    let mut rounds: Vec<Round<'_>> = Vec::new();
    for event in report.events.iter().filter(|event| event.run == report.job.restarts) {
        let EventKind::Warned { step, node, delivery } = &event.kind else { continue };
        if delivery.spec != spec || delivery.own.then_some(*step) != own_step {
            continue;
        }
        let sending = Sending { step: *step, node, delivery };
        let is_same = |round: &&mut Round<'_>| {
            round.sendings[0].delivery.due.abs_diff(delivery.due) < SAME_ROUND
        };
        match rounds.iter_mut().find(is_same) {
            Some(round) => round.sendings.push(sending),
            None => rounds.push(Round { at: event.at, sendings: vec![sending] }),
        }
    }
    rounds
}

/// For each warning, a line for each time it was sent and one for its present state.
pub(super) fn lines(report: &JobReport) -> Vec<Line> {
    fates(report).iter().flat_map(|fate| describe(report, fate)).collect()
}

fn describe(report: &JobReport, fate: &Fate<'_>) -> Vec<Line> {
    let line = |status: &str, more: Line| -> Line {
        let step = fate.step.map(|step| ("Step", Value::shown(step.key.step)));
        [("Warning", Value::shown(fate.spec))]
            .into_iter()
            .chain(step)
            .chain([("Status", Value::shown(status))])
            .chain(more)
            .collect()
    };
    let exactly =
        |moment: Option<Timestamp>| moment.map_or(Value::Missing("Unknown"), Value::Instant);
    let sent = fate.rounds.iter().map(|round| {
        let due = round.at.checked_sub(round.sendings[0].delivery.lateness()).ok();
        let reached = Value::Number(round.reached().into());
        line(
            "SENT",
            vec![("Due", exactly(due)), ("Sent", exactly(Some(round.at))), ("Reached", reached)],
        )
    });
    let unarmed = |why: &str| Some(line("NOT_ARMED", vec![("Why", Value::shown(why))]));
    let present = match fate.prospect {
        Prospect::Armed(due) => {
            Some(line("ARMED", vec![("Due", exactly(report.job.wall_time(due, report.now)))]))
        }
        Prospect::Spent => None,
        Prospect::EndedFirst(_) => unarmed("EndedFirst"),
        Prospect::DueBeforeStep => unarmed("DueBeforeStep"),
        Prospect::NoTimeLimit => unarmed("NoTimeLimit"),
        Prospect::LeadLongerThanLimit => unarmed("LeadLongerThanLimit"),
    };
    sent.chain(present).collect()
}
