//! Gathers like spans, so that a job of hundreds of nodes or steps takes as few rows as a small one.
//!
//! Spans are alike if their texts differ only in hosts, times and processes. So the one node whose
//! tasks failed, or whose warning reached nobody, keeps a row to itself.

use std::collections::{BTreeSet, HashMap};
use std::time::Duration;

use crane_model::{HostList, Indexes, StepId};

use crate::commands::trace::appearance::offset;
use crate::commands::trace::span::Span;
use crate::commands::trace::timeline::Timeline;

/// Up to this many steps in a run, or like spans with details of their own, are shown one by one.
const FEW: usize = 4;

pub(super) struct Fold<'a> {
    pub first: &'a Span,
    pub count: usize,
    /// The longest of them.
    pub took: Duration,
    /// When the last one ended, from the submission.
    pub end: Duration,
    pub host_count: usize,
    pub hosts: String,
    /// The slowest one's, with lists where it names a host or a step.
    pub text: String,
}

#[derive(Clone, PartialEq, Eq, Hash)]
struct Likeness<'a> {
    name: &'a str,
    run: u32,
    /// `None` also for each of a run's many steps.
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

/// In the order of their first spans.
pub(super) fn fold(timeline: &Timeline) -> Vec<Fold<'_>> {
    let lanes = Lanes(timeline.hosts.iter().map(String::as_str).zip(0..).collect());
    let mut steps: HashMap<u32, BTreeSet<u32>> = HashMap::new();
    for span in &timeline.spans {
        steps.entry(span.run).or_default().extend(number(span));
    }

    let mut repeats: HashMap<_, usize> = HashMap::new();
    let mut groups: HashMap<_, Vec<usize>> = HashMap::new();
    for (index, span) in timeline.spans.iter().enumerate() {
        let is_one_of_many = number(span).is_some() && steps[&span.run].len() > FEW;
        let likeness = Likeness {
            name: span.name,
            run: span.run,
            step: span.step.filter(|_| !is_one_of_many),
            words: words(span).map(|(word, _)| word).collect(),
        };
        // What happens twice in one place, such as a warning, is two rows.
        let repeat = repeats.entry((likeness.clone(), span.step, subject(span))).or_default();
        *repeat += 1;
        groups.entry((likeness, *repeat)).or_default().push(index);
    }

    let size = |group: &Vec<usize>| {
        let text = |index: &usize| &timeline.spans[*index].text;
        let say_the_same = group.iter().all(|index| text(index) == text(&group[0]));
        if say_the_same || group.len() > FEW { group.len() } else { 1 }
    };
    let mut rows: Vec<&[usize]> =
        groups.values().flat_map(|group| group.chunks(size(group))).collect();
    rows.sort_unstable();
    let spans = |row: &[usize]| row.iter().map(|index| &timeline.spans[*index]).collect::<Vec<_>>();
    rows.into_iter().map(|row| Fold::of(timeline, &lanes, &spans(row))).collect()
}

impl<'a> Fold<'a> {
    fn of(timeline: &Timeline, lanes: &Lanes<'_>, spans: &[&'a Span]) -> Self {
        let first = spans[0];
        let slowest = spans.iter().max_by_key(|span| (span.duration, span.start)).unwrap_or(&first);
        let steps = spans.iter().filter_map(|span| number(span));
        let steps = Indexes::from_ranges(steps.map(|step| step..step + 1));
        let (_, subjects) = lanes.list(spans.iter().map(|span| subject(span)));
        let words = words(slowest).map(|(word, text)| match word {
            Word::Host => text.replacen(bare(text), &subjects, 1),
            Word::Step if steps.len() > 1 => text.replacen(bare(text), &format!("[{steps}]"), 1),
            _ => text.to_owned(),
        });
        let (host_count, hosts) = lanes.list(spans.iter().map(|span| span.host.as_str()));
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

/// Each host's place in the timeline.
struct Lanes<'a>(HashMap<&'a str, usize>);

impl Lanes<'_> {
    /// How many different hosts there are, and their list.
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
            "to" | "on" if bare(text) == subject(span) => Word::Host,
            "step" if is_numeric => Word::Step,
            "(pid" | "pid" | "task" if is_numeric => Word::Detail,
            // How late it was, and when it was due.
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
fn subject(span: &Span) -> &str {
    let node = span.facts.iter().find(|(key, _)| *key == "node");
    node.and_then(|(_, node)| node.as_str()).unwrap_or(&span.host)
}

fn number(span: &Span) -> Option<u32> {
    if let Some(StepId::Numbered(number)) = span.step { Some(number) } else { None }
}

fn bare(word: &str) -> &str {
    word.trim_end_matches([',', ':', ')'])
}
