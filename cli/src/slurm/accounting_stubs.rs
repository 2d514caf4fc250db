//! sacctmgr and sshare, for tools that check an account with them before they submit a job.
//!
//! Crane accepts any account name and keeps no list of accounts, so these commands list nothing.
//! Snakemake then skips its check, whereas it stops if the commands fail or are missing.

use std::ffi::OsString;
use std::process::ExitCode;

use anyhow::ensure;
use clap::{Arg, ArgAction, ArgMatches, Command};

use crate::base::output::print_diagnostic;
use crate::base::usage::parse;

pub(crate) const NAMES: [&str; 2] = ["sacctmgr", "sshare"];

const NO_ACCOUNTS: &str = "Crane keeps no register of users, accounts or QOS, and takes any name";
const ENTITIES: [&str; 6] = ["accounts", "associations", "coordinators", "qos", "users", "wckeys"];

pub(crate) fn commands() -> [Command; 2] {
    let flag = |short, long| Arg::new(long).short(short).long(long).action(ArgAction::SetTrue);
    let value = |short, long| Arg::new(long).short(short).long(long).value_name("LIST");
    let command = |name, about| {
        Command::new(name)
            .about(about)
            .version(env!("CARGO_PKG_VERSION"))
            .infer_long_args(true)
            .args_override_self(true)
            .args([flag('n', "noheader"), flag('p', "parsable"), flag('P', "parsable2")])
    };
    let [sacctmgr, sshare] = NAMES;
    [
        command(sacctmgr, "List the registered users and accounts, of which Crane has none")
            .args([flag('s', "associations"), flag('i', "immediate"), flag('r', "readonly")])
            .arg(Arg::new("words").value_name("WORD").num_args(1..).required(true))
            .override_usage("sacctmgr [OPTIONS] list|show ENTITY [CONDITION]..."),
        command(sshare, "List the shares of the registered accounts, of which Crane has none")
            .args([flag('a', "all"), flag('l', "long"), flag('U', "Users")])
            .args([value('A', "accounts"), value('u', "users"), value('o', "format")]),
    ]
}

pub(crate) fn main(name: &str, arguments: &[OsString]) -> ExitCode {
    let [sacctmgr, sshare] = commands();
    let result = if name == sacctmgr.get_name() {
        parse(sacctmgr, arguments).and_then(|matches| check_is_listing(&matches))
    } else {
        parse(sshare, arguments).map(drop)
    };
    match &result {
        Ok(()) => print_diagnostic(name, NO_ACCOUNTS),
        Err(error) => print_diagnostic(name, format_args!("error: {error:#}")),
    }
    ExitCode::from(u8::from(result.is_err()))
}

fn check_is_listing(matches: &ArgMatches) -> anyhow::Result<()> {
    let mut words = matches.get_many::<String>("words").into_iter().flatten();
    let mut next_is = |choices: &[&str]| {
        let word = words.next().map(|word| word.to_lowercase()).filter(|word| !word.is_empty());
        word.is_some_and(|word| choices.iter().any(|choice| choice.starts_with(&word)))
    };
    ensure!(
        next_is(&["list", "show"]) && next_is(&ENTITIES),
        "{NO_ACCOUNTS}, so this can only list {}",
        ENTITIES.join(", ")
    );
    Ok(())
}
