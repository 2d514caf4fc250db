//! The spans of each step on each node: from its dispatch, through its warnings, to its end.

use std::collections::{BTreeMap, HashMap};
use std::time::Duration;

use crane_model::{
    Delivery, Event, EventKind, FrameKey, HookKind, Liftoff, Mishap, Nobody, NodeName, StepId,
    Terms, TraceKind, TraceRecord, Verdict,
};
use jiff::Timestamp;

use super::brief::Brief;
use super::history::{Marks, cause_phrase};
use super::span::{Draft, Span};
use crate::format::value::Value;

struct Run<'a> {
    draft: &'a mut Draft,
    marks: &'a Marks,
    dispatches: HashMap<FrameKey, usize>,
    parts: BTreeMap<(StepId, &'a NodeName), Part>,
}

/// The spans of one supervisor.
#[derive(Default)]
struct Part {
    life: Option<usize>,
    revisions: Vec<usize>,
    end: Option<Timestamp>,
}

pub(super) fn add(
    draft: &mut Draft,
    marks: &Marks,
    records: &[&TraceRecord],
    events: &[&Event],
    now: Timestamp,
) {
    let mut run = Run { draft, marks, dispatches: HashMap::new(), parts: BTreeMap::new() };
    let (hooks, others): (Vec<&TraceRecord>, Vec<_>) =
        records.iter().partition(|record| matches!(record.kind, TraceKind::HookEnded { .. }));
    others.into_iter().for_each(|record| run.take(record));
    let mut over_at = now;
    // The end cannot begin before the first step has, nor before a warning that was reported first.
    let mut latest = run.parts.values().filter_map(|part| part.life).min();
    for event in events {
        match &event.kind {
            // The script's steps have spans of their own for it.
            EventKind::Warned { delivery, .. }
                if delivery.mishap == Some(Mishap::ReachedNobody(Nobody::StepsAreRunning)) => {}
            EventKind::Warned { step, node, delivery } => {
                latest = Some(run.warning(event, *step, node, delivery))
            }
            EventKind::EndBegan { .. } => run.draft.put_after(marks.ending, latest),
            EventKind::Ended { .. } => over_at = event.at,
            _ => {}
        }
    }
    hooks.into_iter().for_each(|record| run.take(record));
    for Part { life, end, .. } in run.parts.values() {
        life.iter().for_each(|life| run.draft.spans[*life].last_until(end.unwrap_or(over_at)));
    }
}

impl<'a> Run<'a> {
    fn take(&mut self, record: &'a TraceRecord) {
        match &record.kind {
            TraceKind::Waiting { .. } => {}
            &TraceKind::Dispatched { step, ref node, frame, took } => {
                let text = format_args!("step {step} sent to {node}");
                let span =
                    Span::new("ctld.dispatch", &self.draft.controller, record.run, record.at, text);
                let span = Span { frame: Some(frame), step: Some(step), duration: took, ..span };
                let index = self.draft.add(span.fact("node", node.as_str()), self.marks.started);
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

    fn launch(
        &mut self,
        record: &TraceRecord,
        step: StepId,
        node: &'a NodeName,
        liftoff: &Liftoff,
    ) {
        let Liftoff { frame, relay, setup, .. } = *liftoff;
        let mut cause = self.dispatches.get(&frame).copied().or(self.marks.started);
        for (name, text, duration, frame) in [
            (
                "craned.remote_task",
                format!("starts a supervisor for step {step}"),
                relay,
                Some(frame),
            ),
            ("supervisor.remote_task", format!("launches step {step}"), setup, Some(frame)),
            ("supervisor.step", format!("step {step} runs"), Default::default(), None),
        ] {
            let span = Span {
                frame,
                step: Some(step),
                duration,
                ..Span::new(name, node, record.run, record.at, text)
            };
            cause = Some(self.draft.follow(span, cause));
        }
        self.parts.entry((step, node)).or_default().life = cause;
    }

    fn revision(&mut self, record: &TraceRecord, step: StepId, node: &'a NodeName, terms: &Terms) {
        let text = match terms.cut {
            Some(cut) => format!("step {step} will end early: {}", cause_phrase(cut.cause)),
            None if terms.suspended => format!("step {step} is suspended"),
            None => format!("step {step} runs to a limit of {}", terms.limit),
        };
        let part = self.parts.entry((step, node)).or_default();
        let spans = &self.draft.spans;
        let change = self.marks.changes.iter().rfind(|change| spans[**change].start <= record.at);
        // Terms are also sent unchanged, to have the job's clock confirmed.
        if change.is_none()
            || change.copied() == part.revisions.last().and_then(|last| spans[*last].cause)
        {
            return;
        }
        let at = part.life.map_or(record.at, |life| record.at.max(spans[life].start));
        let span =
            Span { step: Some(step), ..Span::new("supervisor.terms", node, record.run, at, text) };
        part.revisions.push(self.draft.add(span.fact("revision", terms.revision), change.copied()));
    }

    fn finish(
        &mut self,
        record: &TraceRecord,
        (step, node): (StepId, &'a NodeName),
        verdict: &Verdict,
        lasted: Option<Duration>,
    ) {
        let part = self.parts.entry((step, node)).or_default();
        let Verdict { cause, exit, detail, .. } = verdict;
        let detail = if detail.is_empty() { String::new() } else { format!(": {detail}") };
        let text = format_args!(
            "step {step} runs, and ends with {exit} ({}{detail})",
            cause_phrase(*cause)
        );
        let told = Span::new("supervisor.step", node, record.run, record.at, text);
        let life = match part.life {
            Some(life) => life,
            None => self.draft.add(Span { step: Some(step), ..told.clone() }, self.marks.started),
        };
        let spans = &mut self.draft.spans;
        let last_revision = part.revisions.last().map(|last| spans[*last].start);
        let measured =
            part.life.and(lasted).and_then(|lasted| spans[life].start.checked_add(lasted).ok());
        (part.life, part.end) = (Some(life), last_revision.max(measured.or(Some(record.at))));
        spans[life].text = told.text;
        spans[life].facts.push(("exit_code", exit.to_string().into()));
    }

    /// A prolog is ordered when the run starts, and an epilog when its last step has ended.
    fn hook(
        &mut self,
        record: &TraceRecord,
        hook: HookKind,
        node: &NodeName,
        failure: Option<&str>,
    ) {
        let steps_end = self.parts.values().filter_map(|part| part.end).max();
        let (start, cause) = match hook {
            HookKind::Prolog => (Timestamp::MIN, self.marks.started),
            HookKind::Epilog => (steps_end.unwrap_or(Timestamp::MIN), self.marks.ending),
        };
        let text = format_args!("the {} {}", hook.name(), failure.unwrap_or("runs"));
        let start = if cause.is_some() { start } else { record.at };
        let index = self.draft.add(Span::new("craned.hook", node, record.run, start, text), cause);
        self.draft.spans[index].last_until(record.at);
    }

    /// Returns its span.
    fn warning(
        &mut self,
        event: &Event,
        step: StepId,
        node: &'a NodeName,
        delivery: &Delivery,
    ) -> usize {
        let (part, spans) = (self.parts.entry((step, node)).or_default(), &self.draft.spans);
        // It follows from the terms that its supervisor had by then.
        let is_earlier = |revision: &&usize| {
            spans[**revision].cause.is_some_and(|change| spans[change].start <= event.at)
        };
        let cause =
            part.revisions.iter().rfind(is_earlier).copied().or(part.life).or(self.marks.started);
        let sent = cause.map_or(event.at, |cause| event.at.max(spans[cause].start));
        let late = delivery.sent.saturating_sub(delivery.due);
        let due = sent.checked_sub(late).unwrap_or(sent);
        let change = cause
            .filter(|cause| part.revisions.contains(cause))
            .and_then(|cause| spans[cause].cause);
        let moment = Value::Instant(due).text(false);
        let time = moment.split_once('T').map_or(&*moment, |(_, time)| time);
        let when = match change.map(|change| spans[change].start).filter(|changed| due < *changed) {
            Some(changed) => {
                let delay = Brief(sent.duration_since(changed).unsigned_abs());
                format!("{delay} after the change that made it due at {time}")
            }
            None => format!("{} after it was due at {time}", Brief(late)),
        };
        let text = format_args!("{} {}, {when}", delivery.spec, outcome(delivery, step, node));
        let recipients: Vec<_> = delivery.recipients.iter().map(ToString::to_string).collect();
        let span = Span {
            step: Some(step),
            ..Span::new("supervisor.warning", node, event.run, sent, text)
        }
        .fact("signal", delivery.spec.signal.to_string())
        .fact("due_us", due.as_microsecond())
        .fact("late_us", late.as_micros() as u64)
        .fact("reached", delivery.reached)
        .fact("recipients", recipients);
        part.end = part.end.map(|end| end.max(sent));
        self.draft.add(span, cause)
    }
}

fn outcome(delivery: &Delivery, step: StepId, node: &NodeName) -> String {
    let mut whom: Vec<String> = delivery.recipients.iter().map(ToString::to_string).collect();
    let unnamed = (delivery.reached as usize).saturating_sub(whom.len());
    whom.extend((unnamed > 0).then(|| format!("{unnamed} more")));
    let complaint = delivery.mishap.and_then(|mishap| mishap.complaint(delivery.spec, node));
    match (whom.join(", "), complaint) {
        (whom, None) if whom.is_empty() => format!("was for nobody in step {step}"),
        (whom, None) => format!("reached {whom}"),
        (whom, Some(complaint)) if whom.is_empty() => complaint,
        (whom, Some(complaint)) => format!("reached {whom} and {complaint}"),
    }
}
