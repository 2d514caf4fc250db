//! The default format: a row for each group of spans, with a bar that shows when it ran.

mod groups;

use std::io::{self, IsTerminal};
use std::ops::Range;
use std::time::Duration;

use crane_model::text::LocalTime;

use self::groups::{SpanGroup, group_spans};
use super::appearance::{Kind, offset};
use super::short_duration::ShortDuration;
use super::timeline::Timeline;

const COLUMNS: usize = 100;
const MAX_HOST_WIDTH: usize = 16;
const BAR_WIDTH: usize = 16;

const BOLD: &str = "1";
const FAINT: &str = "2";

pub(super) fn write(timeline: &Timeline, out: &mut impl io::Write) -> io::Result<()> {
    let is_set = |name| std::env::var_os(name).is_some_and(|value| !value.is_empty());
    let is_dumb = std::env::var_os("TERM").is_some_and(|term| term == "dumb");
    let has_colour = io::stdout().is_terminal() && !is_set("NO_COLOR") && !is_dumb;
    let paint = |style: &str, text: &str| match has_colour && !text.trim().is_empty() {
        true => format!("\x1b[{style}m{text}\x1b[0m"),
        false => text.to_owned(),
    };

    for line in wrap(&format!("{}: {}", timeline.title, timeline.summary), COLUMNS) {
        writeln!(out, "{}", paint(BOLD, &line))?;
    }
    let groups = group_spans(timeline);
    let Some(total) = groups.iter().map(|group| group.end).max() else { return Ok(()) };
    let submitted = LocalTime(timeline.spans[0].start);
    writeln!(out, "Submitted {submitted}. The bars cover {}.\n", ShortDuration(total))?;

    let rows: Vec<Row> = groups.iter().map(|group| Row::new(timeline, group, total)).collect();
    let widest = |cell: fn(&Row) -> &String| {
        rows.iter().map(|row| cell(row).chars().count()).max().unwrap_or(0).max("AFTER".len())
    };
    let (after, took) = (widest(|row| &row.after), widest(|row| &row.took));
    let host = widest(|row| &row.host).min(MAX_HOST_WIDTH);
    let heading =
        format!("{:>after$}  {:host$}  {:BAR_WIDTH$} {:>took$}  ", "AFTER", "HOST", "", "TOOK");
    writeln!(out, "{}", paint(FAINT, &format!("{heading}WHAT HAPPENED")))?;

    let mut run = 0;
    for row in &rows {
        if row.run > run {
            run = row.run;
            writeln!(
                out,
                "{}",
                paint(FAINT, &format!("{:─<COLUMNS$}", format!("── restart {run} ")))
            )?;
        }
        let (hosts, texts) = (wrap(&row.host, host), wrap(&row.text, COLUMNS - heading.len()));
        for index in 0..hosts.len().max(texts.len()) {
            let first = |cell| if index == 0 { cell } else { "" };
            let [name, text] =
                [&hosts, &texts].map(|lines| lines.get(index).map_or("", |line| line));
            let stands_out = matches!(row.kind, Kind::Warning | Kind::End);
            let line = format!(
                "{:>after$}  {name:host$}  {} {:>took$}  {}",
                first(&row.after),
                paint(colour(row.kind), &format!("{:BAR_WIDTH$}", first(&row.bar))),
                first(&row.took),
                if stands_out { paint(colour(row.kind), text) } else { text.to_owned() },
            );
            writeln!(out, "{}", line.trim_end())?;
        }
    }
    if groups.iter().any(|group| group.count > 1) {
        let note = "A row for several hosts or steps shows the slowest. The other formats have every span.";
        writeln!(out, "\n{}", paint(FAINT, note))?;
    }
    Ok(())
}

struct Row {
    kind: Kind,
    run: u32,
    after: String,
    host: String,
    bar: String,
    took: String,
    text: String,
}

impl Row {
    fn new(timeline: &Timeline, group: &SpanGroup<'_>, total: Duration) -> Self {
        let SpanGroup { first, count, took, end, host_count, hosts, text } = group;
        let (kind, start) = (Kind::of(first), offset(timeline, first));
        let (mut host, mut text) = (hosts.clone(), text.clone());
        if *host_count > 1 && host.len() > MAX_HOST_WIDTH {
            text += &format!(", on {host}");
            host = format!("{host_count} nodes");
        }
        match first.frame {
            _ if count > host_count => text += &format!(" ×{count}"),
            Some(frame) if first.name == "ctld.dispatch" => text += &format!(" f={frame}"),
            _ => {}
        }
        Self {
            kind,
            run: first.run,
            after: format!("+{}", ShortDuration(start)),
            host,
            bar: bar(kind, start..*end, *took, total),
            took: if took.is_zero() { String::new() } else { ShortDuration(*took).to_string() },
            text,
        }
    }
}

/// Short spans that recur over a long period are drawn as strokes, not as a solid block.
fn bar(
    kind: Kind,
    Range { start, end }: Range<Duration>,
    took: Duration,
    total: Duration,
) -> String {
    let cells = |time: Duration| time.div_duration_f64(total) * BAR_WIDTH as f64;
    let first = (cells(start) as usize).min(BAR_WIDTH - 1);
    let count = (cells(end - start).round() as usize).clamp(1, BAR_WIDTH - first);
    let mark = match kind {
        _ if took.is_zero() => "◆",
        _ if cells(took) < count as f64 / 2.0 => "│",
        Kind::Wait => "░",
        _ => "█",
    };
    format!("{}{}{}", "·".repeat(first), mark.repeat(count), "·".repeat(BAR_WIDTH - first - count))
}

fn colour(kind: Kind) -> &'static str {
    match kind {
        Kind::Wait => "39",
        Kind::Run => "32",
        Kind::Launch => "34",
        Kind::Warning => "33",
        Kind::End => BOLD,
        Kind::Change => "35",
    }
}

/// Breaks lines between words, and within any word that is too long for one.
fn wrap(text: &str, width: usize) -> Vec<String> {
    let mut lines: Vec<Vec<char>> = Vec::new();
    for word in text.split(' ').map(|word| word.chars().collect::<Vec<_>>()) {
        match lines.last_mut().filter(|line| line.len() + word.len() < width) {
            Some(line) => line.extend([' '].iter().chain(&word)),
            None => lines.extend(word.chunks(width).map(<[char]>::to_vec)),
        }
    }
    lines.into_iter().map(String::from_iter).collect()
}
