//! `crane completions`: a script for bash, zsh or fish.

use std::collections::BTreeSet;
use std::io::{self, Write};

use clap::builder::PossibleValuesParser;
use clap::{Arg, Args, Command, ValueEnum, ValueHint};

use super::parsers::{Parsers, command_synopses};
use crate::base::dialect::Dialect;
use crate::base::usage::UsageError;

#[derive(Args)]
pub(crate) struct Options {
    /// The shell that will read it
    shell: Shell,
    /// Only these commands [default: all, with the Slurm names and the daemons]
    #[arg(value_name = "NAME")]
    names: Vec<String>,
}

#[derive(Clone, Copy, ValueEnum)]
enum Shell {
    Bash,
    Zsh,
    Fish,
}

pub(crate) fn print(Options { shell, names }: &Options, parsers: &Parsers) -> anyhow::Result<()> {
    let known: Vec<String> = parsers.all().map(|command| command.get_name().to_owned()).collect();
    if let Some(name) = names.iter().find(|name| !known.contains(name)) {
        return Err(
            UsageError(format!("unknown command {name:?} (try {})", known.join(", "))).into()
        );
    }
    let generator = match shell {
        Shell::Bash => clap_complete::Shell::Bash,
        Shell::Zsh => clap_complete::Shell::Zsh,
        Shell::Fish => clap_complete::Shell::Fish,
    };
    // Buffered, because the generator panics if it writes to a closed pipe.
    let mut script = Vec::new();
    for (mut command, name) in parsers.all().zip(&known) {
        if name == "crane" {
            command = command.subcommands(parsers.tools(Dialect::Crane));
        }
        if names.is_empty() || names.contains(name) {
            clap_complete::generate(generator, &mut visible_parts(&command), name, &mut script);
            // The generator for fish knows only options and subcommands.
            if matches!(shell, Shell::Fish) {
                for word in keywords(&command) {
                    writeln!(script, "complete -c {name} -f -a {word}")?;
                }
            }
        }
    }
    match io::stdout().write_all(&script) {
        Err(error) if error.kind() == io::ErrorKind::BrokenPipe => Ok(()),
        written => Ok(written?),
    }
}

/// A copy of the command without its hidden options, which the generators would otherwise offer.
fn visible_parts(command: &Command) -> Command {
    let words = keywords(command);
    let arguments = command.get_arguments().filter(|argument| !argument.is_hide_set());
    let arguments = arguments.cloned().map(|argument| {
        if argument.is_positional() && !words.is_empty() {
            with_choices(argument, words.iter().map(String::as_str))
        } else {
            with_value_hint(argument)
        }
    });
    Command::new(command.get_name().to_owned())
        .about(command.get_about().cloned().unwrap_or_default())
        .disable_help_flag(command.is_disable_help_flag_set())
        .disable_help_subcommand(true)
        .version(env!("CARGO_PKG_VERSION"))
        .disable_version_flag(command.is_disable_version_flag_set())
        .args(arguments.map(without_relations))
        .subcommands(
            command.get_subcommands().filter(|each| !each.is_hide_set()).map(visible_parts),
        )
}

/// Drops conflicts and requirements, which may name options and groups that the copy leaves out.
fn without_relations(argument: Arg) -> Arg {
    let none = || clap::builder::Resettable::<clap::Id>::Reset;
    argument.conflicts_with(none()).requires(none()).required_unless_present(none())
}

/// Chooses the completions for an option's value from the value's placeholder.
fn with_value_hint(argument: Arg) -> Arg {
    let Some([name, ..]) = argument.get_value_names() else { return argument };
    let name = name.to_string();
    // zsh takes colons and brackets in the name for its own syntax.
    let argument = argument.value_name(name.replace(|each: char| !each.is_alphanumeric(), " "));
    match name.as_str() {
        "FILE" | "PATTERN" | "SCRIPT" | "LOG" => argument.value_hint(ValueHint::AnyPath),
        "DIR" => argument.value_hint(ValueHint::DirPath),
        "USERS" => argument.value_hint(ValueHint::Username),
        _ if argument.is_trailing_var_arg_set() => {
            argument.value_hint(ValueHint::CommandWithArguments)
        }
        _ if name.contains('|') && name.split('|').all(is_keyword) => {
            with_choices(argument, name.split('|'))
        }
        _ => argument,
    }
}

fn with_choices<'a>(argument: Arg, words: impl Iterator<Item = &'a str>) -> Arg {
    argument.value_parser(PossibleValuesParser::new(words.map(str::to_owned)))
}

fn keywords(command: &Command) -> BTreeSet<String> {
    let command_synopses = command_synopses(command).join(" ");
    command_synopses.split(' ').filter(|word| is_keyword(word)).map(str::to_owned).collect()
}

fn is_keyword(word: &str) -> bool {
    !word.is_empty() && word.bytes().all(|byte| byte.is_ascii_lowercase())
}
