//! Shell completions, manual pages and the table of options, made from the definitions that parse the command lines.

pub(crate) mod completions;
pub(crate) mod manuals;
pub(crate) mod options;

use clap::{Command, CommandFactory};

use crate::tool::{Dialect, Tool};
use crate::{associations, daemons, subcommands};

/// Every name that the executable answers to.
fn commands() -> impl Iterator<Item = Command> {
    let tools = [Dialect::Crane, Dialect::Slurm].into_iter().flat_map(tools);
    let tools = tools.chain(associations::commands());
    [subcommands::Command::command()].into_iter().chain(tools).chain(daemons::commands())
}

fn tools(dialect: Dialect) -> impl Iterator<Item = Command> {
    Tool::ALL.into_iter().map(move |tool| tool.command(dialect))
}

/// The lines under `Commands:` in the help of a command that reads its own words, as ccontrol does.
fn forms(command: &Command) -> Vec<String> {
    let help = command.get_after_help().map(ToString::to_string).unwrap_or_default();
    let lines = help.lines().skip_while(|line| *line != "Commands:").skip(1);
    lines.map_while(|line| line.strip_prefix("  ")).map(str::to_owned).collect()
}
