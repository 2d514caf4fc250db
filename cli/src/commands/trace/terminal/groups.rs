//! Groups similar spans, so that a job with hundreds of nodes or steps takes as few rows as a small one.
//!
//! Spans are similar if their texts differ only in hosts, times and processes. So the one node whose
//! tasks failed, or whose warning reached nobody, still gets its own row.

use std::collections::{BTreeSet, HashMap};
use std::time::Duration;

use crane_model::resources::IndexSet;
use crane_model::step::StepId;
use crane_model::text::HostList;

use crate::commands::trace::appearance::offset;
use crate::commands::trace::span::Span;
use crate::commands::trace::timeline::Timeline;

/// Up to this many steps in a run, or similar spans whose details differ, each get their own row.
const MAX_UNGROUPED: usize = 4;

pub(super) struct SpanGroup<'a> {
    pub first: &'a Span,
    pub count: usize,
    /// The longest duration.
    pub took: Duration,
    /// When the last span ended, counted from the job's submission.
    pub end: Duration,
    pub host_count: usize,
    pub hosts: String,
    /// The text of the longest span, with its host and step replaced by lists of all of them.
    pub text: String,
}

/// Similar spans have the same pattern.
#[derive(Clone, PartialEq, Eq, Hash)]
struct Pattern<'a> {
    name: &'a str,
    run: u32,
    /// Also `None` if the run has so many steps that they are grouped.
    step: Option<StepId>,
    words: Vec<Word<'a>>,
}

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
enum Word<'a> {
    Host,
    Step,
    /// A time, a pid or a rank.
    Detail,
    Other(&'a str),
}

/// The groups are in the order of their first spans.
pub(super) fn group_spans(timeline: &Timeline) -> Vec<SpanGroup<'_>> {
    let host_order = HostOrder(timeline.hosts.iter().map(String::as_str).zip(0..).collect());
    let mut steps: HashMap<u32, BTreeSet<u32>> = HashMap::new();
    for span in &timeline.spans {
        steps.entry(span.run).or_default().extend(step_number(span));
    }

    let mut repeats: HashMap<_, usize> = HashMap::new();
    let mut groups: HashMap<_, Vec<usize>> = HashMap::new();
    for (index, span) in timeline.spans.iter().enumerate() {
        let is_one_of_many = step_number(span).is_some() && steps[&span.run].len() > MAX_UNGROUPED;
        let pattern = Pattern {
            name: span.name,
            run: span.run,
            step: span.step.filter(|_| !is_one_of_many),
            words: words(span).map(|(word, _)| word).collect(),
        };
        // Something that happens twice on one node, such as a warning, gets two rows.
        let repeat = repeats.entry((pattern.clone(), span.step, subject_host(span))).or_default();
        *repeat += 1;
        groups.entry((pattern, *repeat)).or_default().push(index);
    }

    let size = |group: &Vec<usize>| {
        let text = |index: &usize| &timeline.spans[*index].text;
        let have_same_text = group.iter().all(|index| text(index) == text(&group[0]));
        if have_same_text || group.len() > MAX_UNGROUPED { group.len() } else { 1 }
    };
    let mut rows: Vec<&[usize]> =
        groups.values().flat_map(|group| group.chunks(size(group))).collect();
    rows.sort_unstable();
    let spans = |row: &[usize]| row.iter().map(|index| &timeline.spans[*index]).collect::<Vec<_>>();
    rows.into_iter().map(|row| SpanGroup::of(timeline, &host_order, &spans(row))).collect()
}

impl<'a> SpanGroup<'a> {
    fn of(timeline: &Timeline, host_order: &HostOrder<'_>, spans: &[&'a Span]) -> Self {
        let first = spans[0];
        let slowest = spans.iter().max_by_key(|span| (span.duration, span.start)).unwrap_or(&first);
        let steps = spans.iter().filter_map(|span| step_number(span));
        let steps = IndexSet::from_ranges(steps.map(|step| step..step + 1));
        let (_, subjects) = host_order.list(spans.iter().map(|span| subject_host(span)));
        let words = words(slowest).map(|(word, text)| match word {
            Word::Host => text.replacen(without_punctuation(text), &subjects, 1),
            Word::Step if steps.len() > 1 => {
                text.replacen(without_punctuation(text), &format!("[{steps}]"), 1)
            }
            _ => text.to_owned(),
        });
        let (host_count, hosts) = host_order.list(spans.iter().map(|span| span.host.as_str()));
        let ends = spans.iter().map(|span| offset(timeline, span) + span.duration);
        Self {
            first,
            count: spans.len(),
            took: slowest.duration,
            end: ends.max().unwrap_or_default(),
            host_count,
            hosts,
            text: words.collect::<Vec<_>>().join(" "),
        }
    }
}

/// Each host's position in the timeline.
struct HostOrder<'a>(HashMap<&'a str, usize>);

impl HostOrder<'_> {
    /// The number of distinct hosts, and their host list.
    fn list<'a>(&self, hosts: impl Iterator<Item = &'a str>) -> (usize, String) {
        let hosts: BTreeSet<_> = hosts.map(|host| (self.0.get(host), host)).collect();
        let nodes = hosts.iter().map(|(_, host)| host.parse()).collect::<Result<HostList, _>>();
        let unpacked = || hosts.iter().map(|(_, host)| *host).collect::<Vec<_>>().join(",");
        (hosts.len(), nodes.map_or_else(|_| unpacked(), |nodes| nodes.to_string()))
    }
}

fn words(span: &Span) -> impl Iterator<Item = (Word<'_>, &str)> {
    let before = std::iter::once("").chain(span.text.split(' '));
    before.zip(span.text.split(' ')).map(move |(before, text)| {
        let is_numeric = text.starts_with(|first: char| first.is_ascii_digit());
        let word = match before {
            "to" | "on" if without_punctuation(text) == subject_host(span) => Word::Host,
            "step" if is_numeric => Word::Step,
            "(pid" | "pid" | "task" if is_numeric => Word::Detail,
            // The warning's delay and its due time.
            _ if span.name == "supervisor.warning"
                && (is_numeric || ["µs", "ms", "s"].contains(&text)) =>
            {
                Word::Detail
            }
            _ => Word::Other(text),
        };
        (word, text)
    })
}

/// The host that a span is about: the node that something was sent to, or else its own.
fn subject_host(span: &Span) -> &str {
    let node = span.attributes.iter().find(|(key, _)| *key == "node");
    node.and_then(|(_, node)| node.as_str()).unwrap_or(&span.host)
}

fn step_number(span: &Span) -> Option<u32> {
    if let Some(StepId::Numbered(number)) = span.step { Some(number) } else { None }
}

fn without_punctuation(word: &str) -> &str {
    word.trim_end_matches([',', ':', ')'])
}
