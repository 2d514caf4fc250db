//! What became of each warning, and what is still to come.

use std::time::Duration;

use crane_model::{Cause, Event, EventKind, JobReport, JobState, Mishap, Nobody, Step};

use super::words::{Point, clock, count, length, limit, list, step_name, when};
use crate::commands::control::show::warnings::{Fate, Prospect, Round, Sending, fates};

/// A job with many steps is told of the last few that have warnings of their own.
const MOST_OF_STEPS: usize = 8;

pub(super) fn points(report: &JobReport) -> Vec<Point> {
    let (of_job, of_steps): (Vec<Fate<'_>>, Vec<Fate<'_>>) =
        fates(report).into_iter().partition(|fate| fate.step.is_none());
    let left_out = of_steps.len().saturating_sub(MOST_OF_STEPS);
    let mut points = Vec::from_iter(of_job.is_empty().then(|| unasked(report)).flatten());
    for fate in of_job.iter().chain(&of_steps[left_out..]) {
        for (index, round) in fate.rounds.iter().enumerate() {
            let point = Point::new("warning", sent(report, fate, round, index > 0));
            points.push(point.listing(details(report, round), 0));
        }
        points.extend(prospect(report, fate).map(|text| Point::new("warning", text)));
    }
    if left_out > 0 {
        let text = format!(
            "`ccontrol show job {}` lists {left_out} more, of earlier steps.",
            report.job.reference()
        );
        points.push(Point::new("warning", text));
    }
    points
}

/// One sentence for each of the job's warnings, for an earlier run.
pub(super) fn in_brief(report: &JobReport) -> impl Iterator<Item = String> {
    fates(report).into_iter().filter(|fate| fate.step.is_none()).filter_map(|fate| {
        let Some(round) = fate.rounds.last() else { return prospect(report, &fate) };
        let mishap = round.sendings.iter().find_map(complaint).map(|text| format!(", and {text}"));
        let at = clock(round.at, report.now);
        Some(format!("{} was sent at {at}{}.", name(report, &fate), mishap.unwrap_or_default()))
    })
}

fn unasked(report: &JobReport) -> Option<Point> {
    let job = &report.job;
    let limit = job.limit().duration().filter(|_| job.state() == JobState::Timeout)?;
    let lead = (limit.as_secs() / 2).min(60);
    let advice = match job.spec.is_batch() {
        true => format!("--signal=B:USR1@{lead} sends USR1 to the script"),
        false => format!("--signal=USR1@{lead} sends USR1 to its tasks"),
    };
    let text = format!(
        "It asked for no warning. {advice} {lead}s before the limit, in time to save its work."
    );
    Some(Point::new("warning", text))
}

fn name(report: &JobReport, fate: &Fate<'_>) -> String {
    match fate.step {
        None => format!("The warning {}", fate.spec),
        Some(step) => format!("The warning {} of {}", fate.spec, step_name(&report.job, step)),
    }
}

fn sent(report: &JobReport, fate: &Fate<'_>, round: &Round<'_>, is_repeat: bool) -> String {
    let again = if is_repeat { "was armed again when its end moved, and " } else { "" };
    let reach = match (round.reached(), details(report, round).is_empty()) {
        (0, true) => ", but no process was there to get it.".to_owned(),
        (0, false) => ":".to_owned(),
        (reached, _) => format!(", to {}:", count(reached, "process", "processes")),
    };
    let at = clock(round.at, report.now);
    format!("{} {again}was sent at {at}, {}{reach}", name(report, fate), timeliness(report, round))
}

/// An end that is brought forward can put the due time in the past, which is nobody's lateness.
fn timeliness(report: &JobReport, round: &Round<'_>) -> String {
    let lateness = round.sendings.iter().map(|sending| sending.delivery.lateness()).max();
    let lateness = lateness.unwrap_or_default();
    let due = round.at.checked_sub(lateness).unwrap_or(round.at);
    let moved_the_end = |event: &Event| {
        matches!(
            event.kind,
            EventKind::LimitChanged { .. }
                | EventKind::Preempted { .. }
                | EventKind::Cancelled { .. }
        )
    };
    let mut events = report.events.iter();
    let change = events.rfind(|event| moved_the_end(event) && (due..=round.at).contains(&event.at));
    let (delay, since) = match change {
        Some(change) => {
            (round.at.duration_since(change.at).unsigned_abs(), "its end was brought forward")
        }
        None => (lateness, "it was due"),
    };
    if delay < Duration::from_secs(1) {
        format!("{:.1} ms after {since}", delay.as_secs_f64() * 1e3)
    } else {
        format!("{} after {since}", length(delay))
    }
}

/// What went wrong comes before who got it, so that a long list does not hide it.
fn details(report: &JobReport, round: &Round<'_>) -> Vec<String> {
    let faults = round.sendings.iter().filter_map(complaint).map(|text| format!("it {text}"));
    let mut sendings = Vec::from_iter(&round.sendings);
    sendings.sort_by_key(|sending| (sending.step, sending.node));
    let recipients = sendings.into_iter().filter_map(|Sending { step, node, delivery }| {
        let step =
            step_name(&report.job, report.steps.iter().find(|known| known.key.step == *step)?);
        let unnamed = delivery.reached.saturating_sub(delivery.recipients.len() as u32);
        let whom = match (delivery.reached, delivery.mishap) {
            (0, Some(Mishap::ReachedNobody(Nobody::StepsAreRunning))) if round.reached() == 0 => {
                "passed over, because a crun was running; --signal=B: would reach it".to_owned()
            }
            (0, _) => return None,
            (reached, _) if delivery.recipients.is_empty() => {
                count(reached, "process", "processes")
            }
            _ => list(&delivery.recipients, unnamed),
        };
        Some(format!("{step} on {node}: {whom}"))
    });
    faults.chain(recipients).collect()
}

fn complaint(Sending { node, delivery, .. }: &Sending<'_>) -> Option<String> {
    delivery.mishap?.complaint(delivery.spec, node)
}

fn prospect(report: &JobReport, fate: &Fate<'_>) -> Option<String> {
    let (job, now) = (&report.job, report.now);
    let (lead, was_sent) = (fate.spec.lead.duration(), !fate.rounds.is_empty());
    let is_over = job.outcome().is_some();
    let unarmed = if is_over { "was never armed" } else { "is not armed" };
    let ahead = if lead.is_zero() { "just".to_owned() } else { length(lead) };
    let what = match fate.prospect {
        Prospect::Spent => return None,
        Prospect::Armed(due) => {
            let again = if was_sent { "was armed again when its end moved, and " } else { "" };
            match job.wall_time(due, now) {
                Some(at) if job.is_ticking() && at <= now => {
                    format!("{again}was due at {}, and no node has reported it yet", when(at, now))
                }
                Some(at) if job.is_ticking() => format!("{again}will be sent at {}", when(at, now)),
                _ => format!("{again}will be sent {ahead} before the end"),
            }
        }
        Prospect::EndedFirst(_) if job.run().is_none() => {
            "was not sent: the job never started".to_owned()
        }
        Prospect::EndedFirst(due) => {
            let has_ended = |step: &Step| step.outcome.is_some();
            let what = if fate.step.is_some_and(has_ended) { "step" } else { "job" };
            let is_cancelled =
                job.outcome().is_some_and(|outcome| outcome.verdict.cause == Cause::Cancelled);
            let hint = if is_cancelled { " (ccancel --graceful would have sent it)" } else { "" };
            match due.checked_sub(job.elapsed(now)) {
                None if fate.step.is_none() => {
                    "was due before the job ended, but no node reported sending it".to_owned()
                }
                _ => format!(
                    "was not sent: the {what} ended first, and it was not due until {} into the job{hint}",
                    length(due)
                ),
            }
        }
        Prospect::DueBeforeStep => "was not sent: it was due before the step started".to_owned(),
        Prospect::NoTimeLimit => {
            format!("{unarmed}: there is no time limit to warn of (set one with --time)")
        }
        Prospect::LeadLongerThanLimit => {
            let own = fate.step.and_then(|step| step.spec.limit).filter(|own| *own < job.limit());
            let span = match (fate.step, own) {
                (Some(_), None) => "the time that the step had left".to_owned(),
                _ => format!("the time limit of {}", limit(own.unwrap_or(job.limit()))),
            };
            format!(
                "{unarmed}: its lead of {ahead} is longer than {span} (use a shorter lead, or a longer --time)"
            )
        }
    };
    Some(format!("{} {what}.", name(report, fate)))
}
