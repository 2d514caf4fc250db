//! `--Format` and `--sort`, which cqueue and cinfo have and cacct has not.

use clap::{Args, Command};
use crane_model::suggestions;

use super::{Column, Layout, Width};
use crate::base::dialect::Dialect;
use crate::base::usage::UsageError;
use crate::format::value::Field;

const USUAL_WIDTH: usize = 20;

/// Slurm's names in `--Format` that are not Crane's for the same field, with their `s` letters.
pub(crate) type Synonyms = &'static [(&'static str, char)];

#[derive(Args)]
pub(crate) struct Arrangement {
    /// Columns as NAME or NAME:WIDTH, separated by commas. A dot before WIDTH puts the value on the right, and text after it is printed
    #[arg(short = 'O', long = "Format", value_name = "FIELDS", conflicts_with_all = ["format", "json"])]
    long_format: Option<String>,
    /// Sort by these fields, as letters or names. A - before one reverses it
    #[arg(long, value_name = "FIELDS", allow_hyphen_values = true)]
    sort: Option<String>,
}

impl Arrangement {
    /// With a default for `--Format`.
    pub(crate) fn or(&self, long_format: Option<String>) -> Self {
        Self { long_format: self.long_format.clone().or(long_format), sort: self.sort.clone() }
    }

    pub(crate) fn letters(command: Command, dialect: Dialect) -> Command {
        command.mut_arg("sort", |argument| argument.short(dialect.pick(None, Some('S'))))
    }
}

impl<Row> Layout<Row> {
    pub(crate) fn arranged(
        mut self,
        Arrangement { long_format, sort }: &Arrangement,
        synonyms: Synonyms,
    ) -> Result<Self, UsageError> {
        if let Some(format) = long_format {
            (self.columns, self.tail) = (Vec::new(), String::new());
            for entry in format.split(',').filter(|entry| !entry.is_empty()) {
                self.read_long_entry(entry, synonyms)?;
            }
        }
        for key in sort.iter().flat_map(|keys| keys.split(',')).filter(|key| !key.is_empty()) {
            let name = key.trim_start_matches(['+', '-']);
            let by_letter =
                name.parse().ok().and_then(|letter| self.lettered(letter, self.dialect));
            let field = by_letter.map_or_else(|| self.field(name, synonyms, "--sort"), Ok)?;
            self.order.push((field, key.starts_with('-')));
        }
        Ok(self)
    }

    pub(crate) fn read_long_entry(
        &mut self,
        entry: &str,
        synonyms: Synonyms,
    ) -> Result<(), UsageError> {
        let (name, size) = entry.split_once(':').unzip();
        let field = self.field(name.unwrap_or(entry).trim(), synonyms, "--Format")?;
        let (width, suffix) = size.map_or((Width::Left(USUAL_WIDTH), ""), Width::read);
        let before = std::mem::replace(&mut self.tail, suffix.to_owned());
        self.columns.push(Column { before, field, width });
        Ok(())
    }

    fn field(
        &self,
        name: &str,
        synonyms: Synonyms,
        option: &str,
    ) -> Result<&'static Field<Row>, UsageError> {
        let synonym = synonyms.iter().find(|(synonym, _)| synonym.eq_ignore_ascii_case(name));
        let field = synonym.and_then(|(_, letter)| self.lettered(*letter, Dialect::Slurm));
        field.or_else(|| Field::named(self.fields, &name.replace('-', ""))).ok_or_else(|| {
            let near = suggestions(name, self.fields.iter().map(|field| field.names[0]));
            UsageError(format!("unknown field {name:?} in {option} (try {})", near.join(", ")))
        })
    }
}
