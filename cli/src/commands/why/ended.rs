//! Why a run ended.

use crane_model::{
    Cause, ConditionState, EventKind, Exit, HostList, Job, JobReport, JobState, Outcome, Part,
    Role, SignalNumber, Step, Verdict,
};

use super::dependency;
use super::words::{Point, clock, latest, length, limit, state, step_name, title, when, who};
use crate::base::users::user_name;
use crate::format::job_fields::{FIELDS, JobRow};
use crate::format::value::{Field, Value};

pub(super) fn points(report: &JobReport, outcome: &Outcome, targets: &[Job]) -> Vec<Point> {
    let (job, verdict) = (&report.job, &outcome.verdict);
    let life = match job.run() {
        Some(_) => format!("after {} on {}", length(job.elapsed(report.now)), job.nodes()),
        None => "before it had started".to_owned(),
    };
    let at = when(outcome.at, report.now);
    let headline = format!("{} {} at {at}, {life}.", title(job), state(job.state()));
    let mut points =
        vec![Point::new("state", headline), Point::new("cause", sentence(&cause(report, verdict)))];
    if verdict.cause == Cause::TimeLimit {
        points.extend(limit_changes(report));
    }
    if job.spec.dependency.state() == ConditionState::Failed {
        points.extend(dependency::point(report, targets, None));
    }
    points.extend(memory(report));
    points.extend(failed_steps(report));
    if matches!(job.state(), JobState::Failed | JobState::OutOfMemory)
        && verdict.cause == Cause::Exited
    {
        points.extend(
            error_file(report)
                .map(|file| Point::new("output", format!("Its error output is in {file}"))),
        );
    }
    points
}

fn error_file(report: &JobReport) -> Option<String> {
    let row = JobRow::all(report.clone()).next()?;
    if let Value::Text(file) = (Field::named(FIELDS, "StdErr")?.get)(&row) {
        Some(file)
    } else {
        None
    }
}

fn sentence(clause: &str) -> String {
    let mut letters = clause.chars();
    letters.next().into_iter().flat_map(char::to_uppercase).chain(letters).chain(['.']).collect()
}

/// As a clause.
pub(super) fn cause(report: &JobReport, verdict: &Verdict) -> String {
    let job = &report.job;
    let detail = &verdict.detail;
    match verdict.cause {
        Cause::Exited => {
            let primary = report.steps.iter().find(|step| step.role.is_primary());
            let name = match primary {
                Some(step) if step.role != Role::Allocation => step_name(job, step),
                _ => "its command".to_owned(),
            };
            let place =
                primary.filter(|step| step.parts.len() > 1).and_then(|step| blame(step, verdict));
            format!("{name}{} {}", place.unwrap_or_default(), exit(report, verdict.exit))
        }
        Cause::Deadline => {
            let deadline = job.spec.deadline.map(|at| format!(" of {}", clock(at, report.now)));
            format!(
                "with its time limit ({}) it could no longer have ended by its deadline{}",
                limit(job.limit()),
                deadline.unwrap_or_default()
            )
        }
        Cause::Cancelled if job.run().is_none() && !detail.is_empty() => {
            "the controller cancelled it, as --kill-on-invalid-dep asks".to_owned()
        }
        cause if detail.is_empty() => intervention(report, cause),
        cause => format!("{}: {detail}", intervention(report, cause)),
    }
}

/// As a clause: who or what ends the job, or did.
pub(super) fn intervention(report: &JobReport, cause: Cause) -> String {
    match cause {
        Cause::Exited => "its script or command exited".to_owned(),
        Cause::TimeLimit => format!("it reached its time limit of {}", limit(report.job.limit())),
        Cause::StepTimeLimit => "its crun ran out of time".to_owned(),
        Cause::Cancelled => {
            let pick = |kind: &EventKind| match kind {
                EventKind::Cancelled { by, graceful } => Some((*by, *graceful)),
                _ => None,
            };
            let Some(((by, graceful), at)) = latest(report, pick) else {
                return "its crun or calloc was interrupted or lost, or its supervisor was told to stop".to_owned();
            };
            let how = if graceful { " gracefully" } else { "" };
            format!("it was cancelled{how} by {} at {}", user_name(by), clock(at, report.now))
        }
        Cause::Preempted => {
            let pick = |kind: &EventKind| {
                if let EventKind::Preempted { by_job } = kind { Some(*by_job) } else { None }
            };
            let by = latest(report, pick).map(|(job, at)| {
                format!(" at {} to make room for job {job}", clock(at, report.now))
            });
            format!("it was preempted{}", by.unwrap_or_default())
        }
        Cause::Requeued => {
            let by = requeuer(report).map(|who| format!(" by {who}"));
            format!("it was requeued{}", by.unwrap_or_default())
        }
        Cause::LaunchFailure => "it could not be launched".to_owned(),
        Cause::SupervisorLost => "the supervisor that ran it died".to_owned(),
        Cause::NodeFailure => "a node failed under it".to_owned(),
        Cause::Deadline => "it missed its deadline".to_owned(),
    }
}

pub(super) fn requeuer(report: &JobReport) -> Option<String> {
    who(report, |kind| if let EventKind::RequeueAsked { by } = kind { Some(*by) } else { None })
}

fn exit(report: &JobReport, Exit { code, signal }: Exit) -> String {
    let named = |number: u8| SignalNumber::new(number.into());
    if let Some(signal) = named(signal) {
        let sender = latest(report, |kind| match kind {
            EventKind::Signalled { by, signal: sent } if *sent == signal => {
                Some(format!(", sent by {}", user_name(*by)))
            }
            EventKind::Warned { delivery, .. }
                if delivery.spec.signal == signal && delivery.reached > 0 =>
            {
                Some(", sent as its warning".to_owned())
            }
            _ => None,
        });
        let sender = sender.map(|(sender, at)| format!("{sender} at {}", clock(at, report.now)));
        return format!("was killed by SIG{signal}{}", sender.unwrap_or_default());
    }
    let meaning = match (code, code.checked_sub(128).and_then(named)) {
        (126, _) => " (a shell's code for a program that cannot be run)".to_owned(),
        (127, _) => " (a shell's code for a command that was not found)".to_owned(),
        (_, Some(signal)) => format!(" (a shell's code for a command that SIG{signal} ended)"),
        _ => String::new(),
    };
    format!("exited with code {code}{meaning}")
}

/// The nodes on which the step ended as its verdict says.
fn blame(step: &Step, verdict: &Verdict) -> Option<String> {
    let is_blamed = |part: &&Part| {
        part.progress
            .verdict()
            .is_some_and(|its| (its.cause, its.exit) == (verdict.cause, verdict.exit))
    };
    let nodes: HostList =
        step.parts.iter().filter(is_blamed).map(|part| part.share.node.clone()).collect();
    (!nodes.0.is_empty()).then(|| format!(" on {nodes}"))
}

/// Steps that went wrong by themselves, and not because the job was ending. The last comes first.
fn failed_steps(report: &JobReport) -> Option<Point> {
    let job = &report.job;
    let line = |step: &Step| {
        let verdict = &step.outcome.as_ref()?.verdict;
        let place = blame(step, verdict).unwrap_or_default();
        let what = match verdict.cause {
            Cause::Exited if verdict.exit != Exit::default() => exit(report, verdict.exit),
            Cause::StepTimeLimit => {
                format!("reached its own time limit of {}", limit(step.spec.limit?))
            }
            Cause::LaunchFailure => format!("could not be launched: {}", verdict.detail),
            Cause::SupervisorLost => "lost its supervisor".to_owned(),
            _ => return None,
        };
        Some(format!("{}{place} {what}", step_name(job, step)))
    };
    let common = report.steps.iter().rev().filter(|step| step.role == Role::Common);
    let point = Point::new("steps", "Steps that failed:").listing(common.filter_map(line), 0);
    (!point.items.is_empty()).then_some(point)
}

fn memory(report: &JobReport) -> Option<Point> {
    let job = &report.job;
    let parts =
        report.steps.iter().flat_map(|step| step.parts.iter().map(move |part| (step, part)));
    let lines = parts.filter_map(|(step, part)| {
        part.progress.verdict()?.used.filter(|used| used.oom_kills > 0)?;
        let node = &part.share.node;
        let (whose, share) = match step.role == Role::Common && part.share.resources.memory.0 > 0 {
            true => ("the step's", &part.share),
            false => ("the job's", job.shares().iter().find(|share| share.node == *node)?),
        };
        Some(format!(
            "{} on {node}, where {whose} limit was {}",
            step_name(job, step),
            share.resources.memory
        ))
    });
    let text = "The kernel killed processes for lack of memory (ask for more with --mem), in:";
    let point = Point::new("memory", text).listing(lines, 0);
    (!point.items.is_empty()).then_some(point)
}

/// How the limit came to be what it is, if it is not as submitted.
pub(super) fn limit_changes(report: &JobReport) -> Option<Point> {
    let now = report.now;
    // A limit outlives a requeue, unless it was only fitted to one run.
    let text = report.events.iter().rev().find_map(|event| match &event.kind {
        EventKind::LimitChanged { by, from, to } => Some(format!(
            "Its limit was last changed by {} at {}, from {} to {}.",
            user_name(*by),
            clock(event.at, now),
            limit(*from),
            limit(*to)
        )),
        _ if event.run != report.job.restarts => None,
        EventKind::LimitRestored { node, .. } => Some(format!(
            "A change of its limit came too late: the end had already begun on {node}."
        )),
        EventKind::LimitFitted { to } => {
            let spec = &report.job.spec;
            let bound = match (spec.reservation.as_str(), spec.deadline) {
                ("", _) => "its deadline".to_owned(),
                (name, None) => format!("reservation {name}"),
                (name, Some(_)) => format!("its deadline and reservation {name}"),
            };
            Some(format!(
                "Its limit was shortened to {} as it started, to fit {bound}.",
                limit(*to)
            ))
        }
        _ => None,
    })?;
    Some(Point::new("limit", text))
}
