//! Formats, and the printing of rows by one.

mod arrangement;
#[cfg(test)]
mod fuzzing;

use std::cmp::Ordering;
use std::io::{self, BufWriter, Write};

use crane_model::bounds::WIDEST_COLUMN;
use crane_model::{PrintableJson, suggestions};

pub(super) use self::arrangement::{Arrangement, Synonyms};
use super::{Field, Presentation, escapes, sacct_columns, slurm_words, to_json};
use crate::tool::{Dialect, Usage};

const LEAST_FITTED: usize = 9;
/// Where CraneSched's cacct differs from its cqueue.
const CACCT_LETTERS: [(char, &str); 2] = [('D', "Elapsed"), ('e', "ExitCode")];

pub(super) struct Layout<Row: 'static> {
    fields: &'static [Field<Row>],
    columns: Vec<Column<Row>>,
    /// Text after the last column.
    tail: String,
    style: Style,
    dialect: Dialect,
    /// The fields to sort by, each with whether it is reversed.
    order: Vec<(&'static Field<Row>, bool)>,
    header: bool,
    json: bool,
    most_rows: usize,
    /// Between the fields of a parsable line, in place of a bar.
    pub delimiter: Option<String>,
    pub unit: Option<sacct_columns::Unit>,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Style {
    /// cqueue and cinfo.
    Queue,
    /// cacct: Slurm's field names as headers, ruled off, and times in full.
    History,
    /// Fields between bars, with or without one at the end of each line.
    Parsable { closed: bool },
}

struct Column<Row: 'static> {
    before: String,
    field: &'static Field<Row>,
    width: Width,
}

#[derive(Clone, Copy)]
enum Width {
    /// That of the column's longest value.
    Widest,
    Natural,
    /// sinfo's `%#N`, which grows so that no name is cut.
    Fitted {
        right: bool,
    },
    Left(usize),
    Right(usize),
}

impl Width {
    /// Reads `8`, `.8`, `#`, `.#` or nothing, and returns what follows it.
    fn read(text: &str) -> (Self, &str) {
        let (size, rest) = text.split_at(
            text.bytes().take_while(|byte| b".#".contains(byte) || byte.is_ascii_digit()).count(),
        );
        let right = size.starts_with('.');
        let width = match size.trim_start_matches('.').parse::<usize>() {
            Ok(width @ 1..) if right => Self::Right(width.min(WIDEST_COLUMN)),
            Ok(width @ 1..) => Self::Left(width.min(WIDEST_COLUMN)),
            _ if size.ends_with('#') => Self::Fitted { right },
            _ => Self::Natural,
        };
        (width, rest)
    }
}

impl<Row> Layout<Row> {
    pub(super) fn new(
        fields: &'static [Field<Row>],
        presentation: &Presentation,
        default: &str,
        style: Style,
        dialect: Dialect,
    ) -> Result<Self, Usage> {
        let mut layout = Self {
            fields,
            columns: Vec::new(),
            tail: String::new(),
            style,
            dialect,
            order: Vec::new(),
            header: !presentation.noheader,
            json: presentation.json,
            most_rows: presentation.max_lines.unwrap_or(usize::MAX),
            delimiter: None,
            unit: None,
        };
        let format = presentation.format.as_deref().unwrap_or(default);
        let has_letters = format
            .split('%')
            .skip(1)
            .any(|after| Width::read(after).1.starts_with(char::is_alphabetic));
        if has_letters {
            layout.read_letters(format)?
        } else {
            layout.read_names(format)?
        }
        Ok(layout)
    }

    fn is_sacct(&self) -> bool {
        self.dialect == Dialect::Slurm && self.style != Style::Queue
    }

    fn lettered(&self, letter: char, dialect: Dialect) -> Option<&'static Field<Row>> {
        if dialect == Dialect::Crane
            && self.style != Style::Queue
            && let Some((_, name)) = CACCT_LETTERS.iter().find(|(own, _)| *own == letter)
        {
            return Field::named(self.fields, name);
        }
        let mut fields = self.fields.iter().filter(|_| letter != ' ');
        fields.find(|field| dialect.pick(field.letters.0, field.letters.1) == letter)
    }

    fn compare(&self, a: &Row, b: &Row) -> Ordering {
        let mut orders = self.order.iter().map(|(field, is_reversed)| {
            let order = (field.get)(a).compare(&(field.get)(b));
            if *is_reversed { order.reverse() } else { order }
        });
        orders.find(|order| order.is_ne()).unwrap_or(Ordering::Equal)
    }

    /// Whether the field with this JSON key is printed.
    pub(super) fn shows(&self, key: &str) -> bool {
        self.json || self.columns.iter().any(|column| column.field.key == key)
    }

    /// Whether a field with one of these names is printed.
    pub(super) fn shows_any(&self, names: &[&str]) -> bool {
        self.json || self.columns.iter().any(|column| names.contains(&column.field.names[0]))
    }

    /// `JobID,State%20,NodeList%-30`.
    fn read_names(&mut self, format: &str) -> Result<(), Usage> {
        for entry in format.split([',', ' ']).map(str::trim).filter(|entry| !entry.is_empty()) {
            let (name, width) =
                entry.split_once('%').map_or((entry, None), |(name, width)| (name, Some(width)));
            let field = Field::named(self.fields, name)
                .or_else(|| self.abbreviated(name))
                .ok_or_else(|| {
                    let near = suggestions(name, self.fields.iter().map(|field| field.names[0]));
                    Usage(format!("unknown field {name:?} in --format (try {})", near.join(", ")))
                })?;
            let usual = self.is_sacct().then(|| sacct_columns::width(field.names[0]));
            let width = match width.map(str::parse::<isize>).or(usual.map(|usual| Ok(usual.into())))
            {
                None => Width::Widest,
                Some(Ok(width @ 0..)) => Width::Right(width.unsigned_abs().min(WIDEST_COLUMN)),
                Some(Ok(width)) => Width::Left(width.unsigned_abs().min(WIDEST_COLUMN)),
                Some(Err(_)) => {
                    return Err(Usage(format!("{entry:?} in --format has no width after its %")));
                }
            };
            self.columns.push(Column {
                before: if self.columns.is_empty() { "" } else { " " }.to_owned(),
                field,
                width,
            });
        }
        self.tail.extend(self.is_sacct().then_some(' '));
        Ok(())
    }

    /// sacct takes the start of a name for the first field, by the alphabet, that has it.
    fn abbreviated(&self, start: &str) -> Option<&'static Field<Row>> {
        let start =
            Some(start.to_lowercase()).filter(|start| self.is_sacct() && !start.is_empty())?;
        let names = self.fields.iter().map(|field| (field.names[0].to_lowercase(), field));
        Some(names.filter(|(name, _)| name.starts_with(&start)).min_by(|a, b| a.0.cmp(&b.0))?.1)
    }

    /// `%.8i %t`: a dot puts the value on the right.
    fn read_letters(&mut self, mut format: &str) -> Result<(), Usage> {
        while let Some((literal, rest)) = format.split_once('%') {
            self.tail += literal;
            let (width, rest) = Width::read(rest);
            let mut letters = rest.chars();
            let letter = letters.next().unwrap_or('%');
            format = letters.as_str();
            if letter == '%' {
                self.tail.push('%');
                continue;
            }
            let field = self.lettered(letter, self.dialect);
            let field =
                field.ok_or_else(|| Usage(format!("unknown field %{letter} in --format")))?;
            self.columns.push(Column { before: std::mem::take(&mut self.tail), field, width });
        }
        self.tail += format;
        Ok(())
    }

    pub(super) fn print(&self, rows: &[Row]) -> io::Result<()> {
        let mut out = BufWriter::new(io::stdout().lock());
        let mut rows: Vec<&Row> = rows.iter().collect();
        rows.sort_by(|a, b| self.compare(a, b));
        rows.truncate(self.most_rows);
        if self.json {
            let rows: serde_json::Value =
                rows.iter().map(|row| to_json(self.fields, *row)).collect();
            return writeln!(out, "{:#}", PrintableJson(rows)).and_then(|()| out.flush());
        }
        let (compact, separator) = (self.style == Style::Queue, self.separator());
        let mut lines: Vec<Vec<String>> = Vec::new();
        if self.header {
            let header =
                |field: &Field<Row>| if compact { field.header } else { field.names[0] }.to_owned();
            lines.push(self.columns.iter().map(|column| header(column.field)).collect());
        }
        lines.extend(rows.iter().map(|row| {
            self.columns.iter().map(|column| self.cell(column, row, separator)).collect()
        }));

        let widths = self.widths(&lines);
        if self.header && self.style == Style::History {
            lines.insert(1, widths.iter().map(|width| "-".repeat(*width)).collect());
        }
        lines.iter().try_for_each(|cells| writeln!(out, "{}", self.line(cells, &widths)))?;
        out.flush()
    }

    /// One user's long text widens the others' rows only so far.
    fn widths(&self, lines: &[Vec<String>]) -> Vec<usize> {
        let widest = |index: usize| {
            lines
                .iter()
                .map(|line| line[index].chars().count())
                .max()
                .unwrap_or(0)
                .min(WIDEST_COLUMN)
        };
        (self.columns.iter().enumerate())
            .map(|(index, column)| match column.width {
                Width::Left(width) | Width::Right(width) => width,
                Width::Widest | Width::Natural => widest(index),
                Width::Fitted { .. } => widest(index).max(LEAST_FITTED),
            })
            .collect()
    }

    /// What a program would split a row at. Of the marks in a format, only a bar is sure to be that.
    fn separator(&self) -> Option<char> {
        match self.style {
            Style::Parsable { .. } => escapes::mark_of(self.delimiter.as_deref().unwrap_or("|")),
            _ => self.columns.iter().any(|column| column.before.contains('|')).then_some('|'),
        }
    }

    fn cell(&self, column: &Column<Row>, row: &Row, separator: Option<char>) -> String {
        let text = (column.field.get)(row).text(self.style == Style::Queue);
        let text =
            self.unit.iter().fold(text, |text, unit| unit.apply(column.field.names[0], text));
        let text = escapes::in_row(column.field.names[0], text, separator);
        if self.dialect == Dialect::Crane {
            return text;
        }
        let mut text = slurm_words::respell(column.field.names[0], text, self.style);
        if let (Style::History, Width::Left(width) | Width::Right(width)) =
            (self.style, column.width)
        {
            sacct_columns::cut(&mut text, width);
        }
        text
    }

    fn line(&self, cells: &[String], widths: &[usize]) -> String {
        if let Style::Parsable { closed } = self.style {
            let delimiter = self.delimiter.as_deref().unwrap_or("|");
            return cells.join(delimiter) + if closed { delimiter } else { "" };
        }
        let mut line = String::new();
        for (index, (column, (cell, &width))) in
            self.columns.iter().zip(cells.iter().zip(widths)).enumerate()
        {
            line += &column.before;
            line += &match column.width {
                Width::Right(_) => format!("{cell:>width$.width$}"),
                Width::Left(_) => format!("{cell:<width$.width$}"),
                Width::Fitted { right: true } => format!("{cell:>width$}"),
                Width::Fitted { right: false } => format!("{cell:<width$}"),
                Width::Widest if index + 1 < cells.len() => format!("{cell:<width$} "),
                Width::Widest | Width::Natural => cell.clone(),
            };
        }
        line + &self.tail
    }
}
