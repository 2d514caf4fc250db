//! The `SQUEUE_*`, `SINFO_*`, `SACCT_*` and `SCANCEL_*` variables, which only the commands'
//! Slurm names read.

use clap::Command;

use crate::base::dialect::Dialect;

pub(crate) fn variable(name: &str, dialect: Dialect) -> Option<String> {
    std::env::var(name).ok().filter(|value| dialect == Dialect::Slurm && !value.is_empty())
}

/// Whether a variable that sets a flag has any value other than `0`, `f`, `false` or `no`.
pub(crate) fn is_on(name: &str, dialect: Dialect) -> bool {
    let is_no = |value: &str| ["0", "f", "false", "no"].contains(&&*value.trim().to_lowercase());
    variable(name, dialect).is_some_and(|value| !is_no(&value))
}

/// `variables` pairs an option with the variable that gives its default.
pub(crate) fn with_defaults(
    command: Command,
    dialect: Dialect,
    variables: &[(&str, &str)],
) -> Command {
    let given = variables.iter().filter_map(|(id, name)| Some((*id, variable(name, dialect)?)));
    given.fold(command, |command, (id, value)| {
        command.mut_arg(id, |option| match id {
            // --me is another way to give --user, so it overrides the variable too.
            "user" => option.default_value(value).default_value_if("me", "true", None),
            _ => option.default_value(value),
        })
    })
}
