//! Puts a listing's lines in order, without holding the lines of a large array's tasks.

use std::borrow::Cow;
use std::cmp::Ordering;
use std::collections::BinaryHeap;

use super::Layout;
use crate::format::value::Value;

/// A formatted row. Only this is kept until all rows can be sorted, since it is far smaller than a job.
pub(crate) struct Line {
    pub(super) sort_keys: Box<[Value]>,
    /// Its cells, or its JSON.
    pub(super) text: Box<str>,
}

pub(crate) enum Lines<'a> {
    One(Line),
    Series(Box<dyn Series + 'a>),
}

/// Lines that are formatted only as they are printed. Each field must be the same in all of them, or
/// rise from the first to the last.
pub(crate) trait Series {
    fn lines(&self, last_first: bool) -> Box<dyn Iterator<Item = Line> + '_>;
}

/// Each `usize` is a position in the default order, which breaks the ties of `--sort`.
pub(super) struct Sorted<'a, Row: 'static> {
    layout: &'a Layout<Row>,
    lines: Vec<(usize, Line)>,
    /// With whether each is printed last first.
    series: Vec<(usize, Box<dyn Series + 'a>, bool)>,
}

impl<'a, Row> Sorted<'a, Row> {
    pub(super) fn new(layout: &'a Layout<Row>, all: impl Iterator<Item = Lines<'a>>) -> Self {
        let mut sorted = Self { layout, lines: Vec::new(), series: Vec::new() };
        for (position, lines) in all.enumerate() {
            match lines {
                Lines::One(line) => sorted.lines.push((position, line)),
                Lines::Series(series) => {
                    let is_falling = !layout.order.is_empty() && {
                        let [first, last] = [false, true].map(|end| series.lines(end).next());
                        first.zip(last).is_some_and(|(a, b)| layout.compare(&a, &b).is_gt())
                    };
                    sorted.series.push((position, series, is_falling));
                }
            }
        }
        sorted.lines.sort_by(|(_, a), (_, b)| layout.compare(a, b));
        sorted
    }

    /// The text of each line.
    pub(super) fn iter(&self) -> impl Iterator<Item = Cow<'_, str>> {
        let (layout, mut lines) = (self.layout, self.lines.iter().peekable());
        let first = self.series.iter().filter_map(|(position, series, is_falling)| {
            let mut rest = series.lines(*is_falling);
            Some(Front { layout, position: *position, line: rest.next()?, rest })
        });
        let mut fronts: BinaryHeap<Front<'_, Row>> = first.collect();
        std::iter::from_fn(move || {
            let goes_first = |(position, line): &&(usize, Line)| {
                fronts.peek().is_none_or(|front| front.compare(*position, line).is_gt())
            };
            if let Some((_, line)) = lines.next_if(goes_first) {
                return Some(Cow::Borrowed(&*line.text));
            }
            let Front { position, line, mut rest, .. } = fronts.pop()?;
            fronts.extend(rest.next().map(|line| Front { layout, position, line, rest }));
            Some(Cow::Owned(line.text.into()))
        })
    }
}

impl<Row> Layout<Row> {
    fn compare(&self, a: &Line, b: &Line) -> Ordering {
        let keys = a.sort_keys.iter().zip(&b.sort_keys).zip(&self.order);
        let mut orders = keys.map(
            |((a, b), (_, is_reversed))| if *is_reversed { b.compare(a) } else { a.compare(b) },
        );
        orders.find(|order| order.is_ne()).unwrap_or(Ordering::Equal)
    }
}

/// The next line of a series. The greatest is the one to print first.
struct Front<'a, Row: 'static> {
    layout: &'a Layout<Row>,
    position: usize,
    line: Line,
    rest: Box<dyn Iterator<Item = Line> + 'a>,
}

impl<Row> Front<'_, Row> {
    fn compare(&self, position: usize, line: &Line) -> Ordering {
        self.layout.compare(&self.line, line).then(self.position.cmp(&position))
    }
}

impl<Row> Ord for Front<'_, Row> {
    fn cmp(&self, other: &Self) -> Ordering {
        other.compare(self.position, &self.line)
    }
}

impl<Row> PartialOrd for Front<'_, Row> {
    fn partial_cmp(&self, other: &Self) -> Option<Ordering> {
        Some(self.cmp(other))
    }
}

impl<Row> PartialEq for Front<'_, Row> {
    fn eq(&self, other: &Self) -> bool {
        self.cmp(other).is_eq()
    }
}

impl<Row> Eq for Front<'_, Row> {}
