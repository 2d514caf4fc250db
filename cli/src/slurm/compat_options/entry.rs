//! One entry of the tables of compatibility options.

use std::ffi::OsString;

use crane_model::Printable;

use crate::base::dialect::Dialect;
use crate::base::tool::Tool;
use crate::base::usage::UsageError;

#[derive(Clone, Copy)]
pub(crate) struct CompatOption {
    pub(super) tools: &'static [Tool],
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
    pub(super) lettered_in: Dialect,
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
pub(super) const fn hint(
    tools: &'static [Tool],
    spelling: &'static str,
    why: &'static str,
) -> CompatOption {
    CompatOption {
        tools,
        spelling,
        remark: why,
        treatment: Treatment::Hint,
        variables: "",
        told_as: None,
        lettered_in: Dialect::Slurm,
    }
}

pub(super) const fn unsupported(
    tools: &'static [Tool],
    spelling: &'static str,
    advice: &'static str,
) -> CompatOption {
    CompatOption { treatment: Treatment::Unsupported, ..hint(tools, spelling, advice) }
}

impl CompatOption {
    pub(super) const fn with_notice_unless(self, values: Harmless) -> Self {
        Self { treatment: Treatment::NoticeUnless(values), ..self }
    }

    pub(super) const fn refused_unless(self, values: Harmless) -> Self {
        Self { treatment: Treatment::RefusedUnless(values), ..self }
    }

    pub(super) const fn of_cranesched(self) -> Self {
        Self { lettered_in: Dialect::Crane, ..self }
    }

    pub(super) const fn or(self, variables: &'static str) -> Self {
        Self { variables, ..self }
    }

    pub(super) const fn told_as(self, variable: &'static str) -> Self {
        Self { told_as: Some(variable), ..self }
    }

    /// The letter, the long name, and what stands for the value.
    pub(crate) fn parts(&self) -> (Option<char>, &'static str, &'static str) {
        let (short, long) = self.spelling.split_once("--").unwrap_or_default();
        let (name, value) = long.split_at(long.find(['=', '[']).unwrap_or(long.len()));
        (short.chars().nth(1), name, value)
    }

    /// Refuses one use of the option, or returns the notice that it needs, if any.
    pub(crate) fn judge(&self, value: &OsString) -> Result<Option<String>, UsageError> {
        let (name, remark) = (self.parts().1, self.remark);
        let equals = if value.is_empty() { "" } else { "=" };
        let given = format!("--{name}{equals}{}", Printable(value));
        match self.treatment {
            Treatment::Unsupported => {
                Err(UsageError(format!("--{name} is not supported ({remark})")))
            }
            Treatment::RefusedUnless(harmless) if !is_among(value, harmless) => {
                Err(UsageError(format!("{given} is not supported ({remark})")))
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
