//! Slurm's options that Crane does not act on. Each is a harmless hint, or is refused by name.
//!
//! Both kinds are declared to the parser, so an abbreviation is as ambiguous as it is on Slurm.

mod queries;
mod submission;

use std::ffi::OsString;

use clap::{Arg, ArgAction, ArgMatches, Command, value_parser};
use crane_model::Printable;

use crate::tool::{Dialect, Tool, Usage};

#[derive(Clone, Copy)]
pub(crate) struct Foreign {
    tools: &'static [Tool],
    /// As in a manual: `--reboot`, `-M --clusters=NAMES` or `-k --no-kill[=off]`.
    pub spelling: &'static str,
    /// Why a hint is harmless, or what to do instead of what is unsupported.
    pub remark: &'static str,
    pub treatment: Treatment,
    /// The variables that stand for it, if their values could be refused.
    pub variables: &'static str,
    /// The variable in which the job finds the value, as it would on Slurm.
    pub told_as: Option<&'static str>,
    /// The names that have its letter.
    lettered_in: Dialect,
}

#[derive(Clone, Copy)]
pub(crate) enum Treatment {
    Hint,
    /// A hint whose other values ask for something, and get the remark as a notice.
    NoticeUnless(Harmless),
    /// A hint whose other values are refused.
    RefusedUnless(Harmless),
    Unsupported,
}

/// Patterns for each word of a value, in which a final `*` stands for any ending.
type Harmless = &'static [&'static str];

/// An option that is accepted, because leaving it out changes nothing that matters.
const fn hint(tools: &'static [Tool], spelling: &'static str, why: &'static str) -> Foreign {
    Foreign {
        tools,
        spelling,
        remark: why,
        treatment: Treatment::Hint,
        variables: "",
        told_as: None,
        lettered_in: Dialect::Slurm,
    }
}

const fn unsupported(
    tools: &'static [Tool],
    spelling: &'static str,
    advice: &'static str,
) -> Foreign {
    Foreign { treatment: Treatment::Unsupported, ..hint(tools, spelling, advice) }
}

pub(crate) fn of(tool: Tool) -> impl Iterator<Item = &'static Foreign> {
    let all = submission::OPTIONS.iter().chain(queries::OPTIONS);
    all.filter(move |option| option.tools.contains(&tool))
}

pub(crate) fn add_to(command: Command, tool: Tool, dialect: Dialect) -> Command {
    command.args(of(tool).map(|option| {
        let (letter, name, value) = option.parts();
        let argument = Arg::new(option.spelling)
            .long(name)
            .short(letter.filter(|_| dialect == option.lettered_in))
            .hide(true)
            .action(ArgAction::Append)
            .value_parser(value_parser!(OsString));
        match value.chars().next() {
            None => argument.num_args(0).default_missing_value(""),
            Some('[') => argument.num_args(0..=1).require_equals(true).default_missing_value(""),
            Some(_) => argument.allow_hyphen_values(true),
        }
    }))
}

/// The options that were given, each with its last value.
pub(crate) fn given(
    matches: &ArgMatches,
    tool: Tool,
) -> impl Iterator<Item = (&Foreign, &OsString)> {
    of(tool).filter_map(|option| Some((option, matches.get_many(option.spelling)?.next_back()?)))
}

impl Foreign {
    const fn with_notice_unless(self, values: Harmless) -> Self {
        Self { treatment: Treatment::NoticeUnless(values), ..self }
    }

    const fn refused_unless(self, values: Harmless) -> Self {
        Self { treatment: Treatment::RefusedUnless(values), ..self }
    }

    const fn of_cranesched(self) -> Self {
        Self { lettered_in: Dialect::Crane, ..self }
    }

    const fn or(self, variables: &'static str) -> Self {
        Self { variables, ..self }
    }

    const fn told_as(self, variable: &'static str) -> Self {
        Self { told_as: Some(variable), ..self }
    }

    /// The letter, the long name, and what stands for the value.
    pub(crate) fn parts(&self) -> (Option<char>, &'static str, &'static str) {
        let (short, long) = self.spelling.split_once("--").unwrap_or_default();
        let (name, value) = long.split_at(long.find(['=', '[']).unwrap_or(long.len()));
        (short.chars().nth(1), name, value)
    }

    /// Refuses one use of the option, or returns the notice that it needs, if any.
    pub(crate) fn judge(&self, value: &OsString) -> Result<Option<String>, Usage> {
        let (name, remark) = (self.parts().1, self.remark);
        let equals = if value.is_empty() { "" } else { "=" };
        let given = format!("--{name}{equals}{}", Printable(value));
        match self.treatment {
            Treatment::Unsupported => Err(Usage(format!("--{name} is not supported ({remark})"))),
            Treatment::RefusedUnless(harmless) if !is_among(value, harmless) => {
                Err(Usage(format!("{given} is not supported ({remark})")))
            }
            Treatment::NoticeUnless(harmless) if !is_among(value, harmless) => {
                Ok(Some(format!("{given} has no effect ({remark})")))
            }
            _ => Ok(None),
        }
    }
}

fn is_among(value: &OsString, harmless: Harmless) -> bool {
    value.to_string_lossy().to_ascii_lowercase().split(',').all(|word| {
        harmless.iter().any(|pattern| match pattern.strip_suffix('*') {
            Some(start) => word.starts_with(start),
            None => word == *pattern,
        })
    })
}
