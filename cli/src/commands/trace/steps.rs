//! The spans of each step on each node: its dispatch, launch, changes, warnings and end.

use std::collections::{BTreeMap, HashMap};
use std::time::Duration;

use crane_model::api::{EventInfo, TraceKind};
use crane_model::job::{EventKind, ExitInfo, RunControl};
use crane_model::node::{HookKind, NodeName};
use crane_model::step::StepId;
use crane_model::warnings::{Delivery, DeliveryFailure, NoRecipientReason};
use crane_model::wire::{FrameKey, LaunchTiming};
use jiff::Timestamp;

use super::history::{RunSpans, describe_unknown};
use super::short_duration::ShortDuration;
use super::span::{Span, SpanList};
use crate::format::value::Value;

type Record = EventInfo<TraceKind>;

/// Adds the spans of one run. Every `usize` here is an index into `list`.
struct Builder<'a> {
    list: &'a mut SpanList,
    run: &'a RunSpans,
    dispatches: HashMap<FrameKey, usize>,
    supervisors: BTreeMap<(StepId, &'a NodeName), SupervisorSpans>,
}

#[derive(Default)]
struct SupervisorSpans {
    /// The span during which the step runs on the node.
    running: Option<usize>,
    /// One for each change that the supervisor applied.
    revisions: Vec<usize>,
    end: Option<Timestamp>,
}

pub(super) fn add(
    list: &mut SpanList,
    run: &RunSpans,
    records: &[&Record],
    events: &[&EventInfo],
    now: Timestamp,
) {
    let mut builder =
        Builder { list, run, dispatches: HashMap::new(), supervisors: BTreeMap::new() };
    let (hooks, others): (Vec<&Record>, Vec<_>) =
        records.iter().partition(|record| matches!(record.kind, Some(TraceKind::HookEnded { .. })));
    others.into_iter().for_each(|record| builder.add_record(record));
    let mut run_end = now;
    // The job's end cannot begin before its first step, nor before a warning that was reported earlier.
    let mut latest = builder.supervisors.values().filter_map(|spans| spans.running).min();
    let skipped_script = DeliveryFailure::ReachedNobody(NoRecipientReason::StepsAreRunning);
    for event in events {
        match &event.kind {
            // The steps that the script launched have their own spans for this warning.
            Some(EventKind::Warned { delivery, .. }) if delivery.mishap == Some(skipped_script) => {
            }
            Some(EventKind::Warned { step, node, delivery }) => {
                latest = Some(builder.warning(event, *step, node, delivery))
            }
            Some(EventKind::EndBegan { .. }) => builder.list.move_after(run.ending, latest),
            Some(EventKind::Ended { .. }) => run_end = event.at,
            _ => {}
        }
    }
    hooks.into_iter().for_each(|record| builder.add_record(record));
    for SupervisorSpans { running, end, .. } in builder.supervisors.values() {
        running.iter().for_each(|span| builder.list.spans[*span].set_end(end.unwrap_or(run_end)));
    }
}

impl<'a> Builder<'a> {
    fn add_record(&mut self, record: &'a Record) {
        let Some(kind) = &record.kind else {
            if let Some(text) = record.label.as_deref().map(describe_unknown) {
                let span =
                    Span::new("job.event", &self.list.controller, record.run, record.at, text);
                self.list.add(span, None);
            }
            return;
        };
        match kind {
            TraceKind::Waiting { .. } => {}
            &TraceKind::Dispatched { step, ref node, frame, took } => {
                let text = format_args!("step {step} sent to {node}");
                let span =
                    Span::new("ctld.dispatch", &self.list.controller, record.run, record.at, text);
                let span = Span { frame: Some(frame), step: Some(step), duration: took, ..span };
                let index = self.list.add(span.attribute("node", node.as_str()), self.run.started);
                self.dispatches.insert(frame, index);
            }
            TraceKind::Launched { step, node, liftoff } => {
                self.launch(record, *step, node, liftoff)
            }
            TraceKind::Revised { step, node, terms } => self.revision(record, *step, node, terms),
            TraceKind::Finished { step, node, verdict, lasted } => {
                self.finish(record, (*step, node), verdict, *lasted)
            }
            TraceKind::HookEnded { hook, node, failure } => {
                self.hook(record, *hook, node, failure.as_deref())
            }
        }
    }

    fn launch(&mut self, record: &Record, step: StepId, node: &'a NodeName, timing: &LaunchTiming) {
        let LaunchTiming { frame, relay, setup, .. } = *timing;
        let mut cause = self.dispatches.get(&frame).copied().or(self.run.started);
        for (name, text, duration, frame) in [
            (
                "craned.remote_task",
                format!("starts a supervisor for step {step}"),
                relay,
                Some(frame),
            ),
            ("supervisor.remote_task", format!("launches step {step}"), setup, Some(frame)),
            ("supervisor.step", format!("step {step} runs"), Duration::ZERO, None),
        ] {
            let span = Span::new(name, node, record.run, record.at, text);
            let span = Span { frame, step: Some(step), duration, ..span };
            cause = Some(self.list.add_after_end(span, cause));
        }
        self.supervisors.entry((step, node)).or_default().running = cause;
    }

    fn revision(
        &mut self,
        record: &Record,
        step: StepId,
        node: &'a NodeName,
        control: &RunControl,
    ) {
        let text = match control.cut.map(|early_end| record.labelled(early_end.cause)) {
            _ if let Some(eviction) = control.eviction() => {
                format!("step {step} will end early: {}", eviction.description())
            }
            Some(reason) => format!("step {step} will end early: {}", reason.description()),
            None if control.suspended => format!("step {step} is suspended"),
            None => format!("step {step} runs to a limit of {}", control.limit),
        };
        let supervisor = self.supervisors.entry((step, node)).or_default();
        let spans = &self.list.spans;
        let change = self.run.changes.iter().rfind(|change| spans[**change].start <= record.at);
        // The controller also sends a revision that changes nothing, to have the elapsed time confirmed.
        if change.is_none()
            || change.copied() == supervisor.revisions.last().and_then(|last| spans[*last].cause)
        {
            return;
        }
        let at = supervisor.running.map_or(record.at, |span| record.at.max(spans[span].start));
        let span =
            Span { step: Some(step), ..Span::new("supervisor.terms", node, record.run, at, text) };
        let span = span.attribute("revision", control.revision);
        supervisor.revisions.push(self.list.add(span, change.copied()));
    }

    fn finish(
        &mut self,
        record: &Record,
        (step, node): (StepId, &'a NodeName),
        ExitInfo { cause, exit, detail, .. }: &ExitInfo,
        run_time: Option<Duration>,
    ) {
        let supervisor = self.supervisors.entry((step, node)).or_default();
        let detail = if detail.is_empty() { String::new() } else { format!(": {detail}") };
        let reason = record.labelled(*cause);
        let text =
            format!("step {step} runs, and ends with {exit} ({}{detail})", reason.description());
        let ended = Span::new("supervisor.step", node, record.run, record.at, text);
        let running = match supervisor.running {
            Some(running) => running,
            None => self.list.add(Span { step: Some(step), ..ended.clone() }, self.run.started),
        };
        let spans = &mut self.list.spans;
        let last_revision = supervisor.revisions.last().map(|last| spans[*last].start);
        let run_time = supervisor.running.and(run_time);
        let measured_end = run_time.and_then(|time| spans[running].start.checked_add(time).ok());
        supervisor.running = Some(running);
        supervisor.end = last_revision.max(measured_end.or(Some(record.at)));
        spans[running].text = ended.text;
        spans[running].attributes.push(("exit_code", exit.to_string().into()));
    }

    /// Only a hook's end is recorded. A prolog starts with the run, and an epilog after the last step.
    fn hook(&mut self, record: &Record, hook: HookKind, node: &NodeName, failure: Option<&str>) {
        let steps_end = self.supervisors.values().filter_map(|spans| spans.end).max();
        let (start, cause) = match hook {
            HookKind::Prolog => (Timestamp::MIN, self.run.started),
            HookKind::Epilog => (steps_end.unwrap_or(Timestamp::MIN), self.run.ending),
        };
        let text = format_args!("the {} {}", hook.name(), failure.unwrap_or("runs"));
        let start = if cause.is_some() { start } else { record.at };
        let index = self.list.add(Span::new("craned.hook", node, record.run, start, text), cause);
        self.list.spans[index].set_end(record.at);
    }

    /// Returns the index of the new span.
    fn warning(
        &mut self,
        event: &EventInfo,
        step: StepId,
        node: &'a NodeName,
        delivery: &Delivery,
    ) -> usize {
        let (supervisor, spans) =
            (self.supervisors.entry((step, node)).or_default(), &self.list.spans);
        // The warning's cause is the last change that its supervisor had by then, or else the launch.
        let is_earlier = |revision: &&usize| {
            spans[**revision].cause.is_some_and(|change| spans[change].start <= event.at)
        };
        let revision = supervisor.revisions.iter().rfind(is_earlier).copied();
        let cause = revision.or(supervisor.running).or(self.run.started);
        let sent = cause.map_or(event.at, |cause| event.at.max(spans[cause].start));
        let late = delivery.lateness();
        let due = sent.checked_sub(late).unwrap_or(sent);
        let change = revision.and_then(|revision| spans[revision].cause);
        let datetime = Value::PreciseDateTime(due).text(false);
        let time = datetime.split_once('T').map_or(&*datetime, |(_, time)| time);
        let when = match change.map(|change| spans[change].start).filter(|changed| due < *changed) {
            Some(changed) => {
                let delay = ShortDuration(sent.duration_since(changed).unsigned_abs());
                format!("{delay} after the change that made it due at {time}")
            }
            None => format!("{} after it was due at {time}", ShortDuration(late)),
        };
        let text = format_args!("{} {}, {when}", delivery.spec, outcome(delivery, step, node));
        let recipients: Vec<_> = delivery.recipients.iter().map(ToString::to_string).collect();
        let span = Span {
            step: Some(step),
            ..Span::new("supervisor.warning", node, event.run, sent, text)
        }
        .attribute("signal", delivery.spec.signal.to_string())
        .attribute("due_us", due.as_microsecond())
        .attribute("late_us", late.as_micros() as u64)
        .attribute("reached", delivery.reached)
        .attribute("recipients", recipients);
        supervisor.end = supervisor.end.map(|end| end.max(sent));
        self.list.add(span, cause)
    }
}

fn outcome(delivery: &Delivery, step: StepId, node: &NodeName) -> String {
    let mut names: Vec<String> = delivery.recipients.iter().map(ToString::to_string).collect();
    let unnamed = (delivery.reached as usize).saturating_sub(names.len());
    names.extend((unnamed > 0).then(|| format!("{unnamed} more")));
    let problem = delivery.complaint(node);
    match (names.join(", "), problem) {
        (names, None) if names.is_empty() => format!("was for nobody in step {step}"),
        (names, None) => format!("reached {names}"),
        (names, Some(problem)) if names.is_empty() => problem,
        (names, Some(problem)) => format!("reached {names} and {problem}"),
    }
}
