//! The users' commands, their two dialects, and what every one of them does around its own work.

pub(crate) mod foreign;
pub(crate) mod getopt;

use std::ffi::OsString;
use std::fmt::Display;
use std::io::{self, Write};
use std::path::{Path, PathBuf};
use std::process::ExitCode;

use clap::error::ErrorKind;
use clap::{Arg, ArgAction, ArgMatches, Command, value_parser};
use crane_model::{CRUN_PROCESS_NAMES, Printable, Rounding};
use crane_protos::CallError;
use rustix::termios::{OutputModes, tcgetattr};

use crate::controller::Controller;
use crate::{batch, calloc, cancel, control, crun, listing};

/// The release whose commands the `s` names follow. MPI launchers choose srun's options by it.
pub(crate) const SLURM_RELEASE: &str = "23.02.0";

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Tool {
    Batch,
    Run,
    Alloc,
    Queue,
    Info,
    Acct,
    Cancel,
    Control,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Dialect {
    Crane,
    Slurm,
}

impl Dialect {
    pub(crate) fn pick<T>(self, crane: T, slurm: T) -> T {
        if self == Self::Crane { crane } else { slurm }
    }

    pub(crate) fn rounding(self) -> Rounding {
        self.pick(Rounding::Exact, Rounding::UpToMinute)
    }
}

/// The command line was wrong, and nothing was done.
#[derive(Debug)]
pub(crate) struct Usage(pub String);

impl Display for Usage {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str(&self.0)
    }
}

impl std::error::Error for Usage {}

impl From<clap::Error> for Usage {
    /// Puts clap's message and its tip on one line.
    fn from(error: clap::Error) -> Self {
        let text = error.render().to_string();
        let lines = text
            .lines()
            .take_while(|line| !line.starts_with("Usage:") && !line.starts_with("For more"));
        let lines = lines
            .map(str::trim)
            .filter(|line| !line.is_empty() && !line.starts_with("tip: to pass"));
        let words = lines.map(|line| {
            line.strip_prefix("tip: ").map_or(line.to_owned(), |tip| format!("({tip})"))
        });
        Self(words.collect::<Vec<_>>().join(" ").trim_start_matches("error: ").to_owned())
    }
}

/// One call of a command.
#[derive(Clone)]
pub(crate) struct Invocation {
    pub tool: Tool,
    pub dialect: Dialect,
    config: Option<PathBuf>,
}

impl Tool {
    pub(crate) const ALL: [Self; 8] = [
        Self::Batch,
        Self::Run,
        Self::Alloc,
        Self::Queue,
        Self::Info,
        Self::Acct,
        Self::Cancel,
        Self::Control,
    ];

    pub(crate) fn name(self, dialect: Dialect) -> &'static str {
        match self {
            Self::Batch => dialect.pick("cbatch", "sbatch"),
            Self::Run => dialect.pick("crun", "srun"),
            Self::Alloc => dialect.pick("calloc", "salloc"),
            Self::Queue => dialect.pick("cqueue", "squeue"),
            Self::Info => dialect.pick("cinfo", "sinfo"),
            Self::Acct => dialect.pick("cacct", "sacct"),
            Self::Cancel => dialect.pick("ccancel", "scancel"),
            Self::Control => dialect.pick("ccontrol", "scontrol"),
        }
    }

    pub(crate) fn named(name: &str) -> Option<(Self, Dialect)> {
        let mut all =
            Self::ALL.into_iter().flat_map(|tool| [(tool, Dialect::Crane), (tool, Dialect::Slurm)]);
        all.find(|(tool, dialect)| tool.name(*dialect) == name)
    }

    pub(crate) fn main(self, dialect: Dialect, arguments: &[OsString]) -> ExitCode {
        if self == Self::Run {
            let [crane, slurm] = CRUN_PROCESS_NAMES;
            nix::sys::prctl::set_name(dialect.pick(crane, slurm)).ok();
        }
        crate::listing::adopt_time_format(dialect);
        let mut invocation = Invocation { tool: self, dialect, config: None };
        let result = invocation
            .read(arguments)
            .and_then(|matches| block_on(self.run(&invocation, &matches)));
        ExitCode::from(result.unwrap_or_else(|error| invocation.fail(&error)))
    }

    pub(crate) fn submits(self) -> bool {
        matches!(self, Self::Batch | Self::Run | Self::Alloc)
    }

    pub(crate) fn command(self, dialect: Dialect) -> Command {
        let help = Arg::new("help")
            .long("help")
            .alias("usage")
            .action(ArgAction::Help)
            .help("Print this help");
        let version = Arg::new("version")
            .long("version")
            .action(ArgAction::Version)
            .help("Print the version");
        let config = Arg::new("config")
            .long("config")
            .value_name("FILE")
            .value_parser(value_parser!(PathBuf));
        let own_version = env!("CARGO_PKG_VERSION");
        let command = Command::new(self.name(dialect))
            .bin_name(self.name(dialect))
            .version(
                dialect
                    .pick(own_version.to_owned(), format!("{SLURM_RELEASE} (Crane {own_version})")),
            )
            .infer_long_args(true)
            .args_override_self(true)
            .disable_help_flag(true)
            .disable_version_flag(true);
        let command = match self {
            Self::Batch => batch::command(command, dialect),
            Self::Run => crun::command(command, dialect),
            Self::Alloc => calloc::command(command, dialect),
            Self::Queue => listing::queue::command(command, dialect),
            Self::Info => listing::info::command(command, dialect),
            Self::Acct => listing::acct::command(command, dialect),
            Self::Cancel => cancel::command(command, dialect),
            Self::Control => control::command(command),
        };
        let clusters = Arg::new("clusters")
            .long("clusters")
            .short(dialect.pick(None, Some('M')))
            .value_name("NAMES")
            .help("Go on only if this cluster is among these, or they are \"all\"");
        let command = command.args((!self.submits()).then_some(clusters));
        let command = foreign::add_to(command, self, dialect);
        let h_is_free = command.get_arguments().all(|argument| argument.get_short() != Some('h'));
        command
            .arg(
                config
                    .short(dialect.pick(Some('C'), None))
                    .help("The cluster's configuration [default: $CRANE_CONF]"),
            )
            .arg(help.short(h_is_free.then_some('h')))
            .arg(version.short(dialect.pick('v', 'V')))
    }

    async fn run(self, invocation: &Invocation, matches: &ArgMatches) -> anyhow::Result<u8> {
        // A submission has other sources of this option too.
        if let Some(named) =
            (!self.submits()).then(|| matches.get_one::<String>("clusters")).flatten()
        {
            own_cluster_among(named, &mut invocation.controller()?).await?;
        }
        match self {
            Self::Batch => batch::run(invocation, matches).await,
            Self::Run => crun::run(invocation, matches).await,
            Self::Alloc => calloc::run(invocation, matches).await,
            Self::Queue => listing::queue::run(invocation, matches).await,
            Self::Info => listing::info::run(invocation, matches).await,
            Self::Acct => listing::acct::run(invocation, matches).await,
            Self::Cancel => cancel::run(invocation, matches).await,
            Self::Control => control::run(invocation, matches).await,
        }
    }
}

impl Invocation {
    fn read(&mut self, arguments: &[OsString]) -> anyhow::Result<ArgMatches> {
        let (name, words) = arguments.split_at(1);
        // This is the name that --version starts with.
        let command =
            self.tool.command(self.dialect).display_name(self.dialect.pick(self.name(), "slurm"));
        let words = [name, &getopt::spell_out(&command, words)?].concat();
        let matches = parse(command, &words)?;
        self.config = matches.get_one("config").cloned();
        // A submission has other sources of options too, and a --quiet for the notices.
        for (option, value) in foreign::given(&matches, self.tool).filter(|_| !self.tool.submits())
        {
            option.judge(value)?.into_iter().for_each(|notice| self.notice(notice));
        }
        Ok(matches)
    }

    pub(crate) fn name(&self) -> &'static str {
        self.tool.name(self.dialect)
    }

    pub(crate) fn controller(&self) -> anyhow::Result<Controller> {
        Controller::find(self.config.as_deref())
    }

    /// The file that `--config` named.
    pub(crate) fn config(&self) -> Option<&Path> {
        self.config.as_deref()
    }

    pub(crate) fn notice(&self, text: impl Display) {
        complain(self.name(), text);
    }

    /// Shows an error, and returns the exit code for it.
    pub(crate) fn fail(&self, error: &anyhow::Error) -> u8 {
        if error
            .downcast_ref::<io::Error>()
            .is_some_and(|error| error.kind() == io::ErrorKind::BrokenPipe)
        {
            return 128 + nix::libc::SIGPIPE as u8;
        }
        self.notice(format_args!("{}{error:#}", self.dialect.pick("", "error: ")));
        match (self.dialect, error.is::<Usage>(), error.downcast_ref::<CallError>()) {
            (Dialect::Slurm, true, _) if self.tool.submits() => 255,
            (Dialect::Crane, true, _) => 2,
            (Dialect::Crane, _, Some(CallError::Refused(_))) => 4,
            (Dialect::Crane, _, Some(_)) => 3,
            _ => 1,
        }
    }
}

/// This cluster's name, which must be among those that `--clusters` gave.
pub(crate) async fn own_cluster_among(
    named: &str,
    controller: &mut Controller,
) -> anyhow::Result<String> {
    let own = controller.cluster().await?.name;
    anyhow::ensure!(
        named
            .split(',')
            .any(|name| name.eq_ignore_ascii_case("all") || name.eq_ignore_ascii_case(&own)),
        "this is cluster {own}, and --clusters={named} leaves it out (name another's configuration with --config)"
    );
    Ok(own)
}

/// Writes one line to the error output, whatever users' text it holds.
pub(crate) fn complain(name: &str, text: impl Display) {
    // Under `crun --pty`, the terminal no longer goes back to the margin by itself.
    let is_raw =
        tcgetattr(io::stderr()).is_ok_and(|modes| !modes.output_modes.contains(OutputModes::OPOST));
    let end = if is_raw { "\r\n" } else { "\n" };
    let text = Printable(crane_model::abridged(text.to_string()));
    io::stderr().write_all(format!("{name}: {text}{end}").as_bytes()).ok();
}

/// Exits if help or the version was asked for.
pub(crate) fn parse(command: Command, arguments: &[OsString]) -> anyhow::Result<ArgMatches> {
    command.try_get_matches_from(arguments).map_err(|error| match error.kind() {
        ErrorKind::DisplayHelp
        | ErrorKind::DisplayVersion
        | ErrorKind::DisplayHelpOnMissingArgumentOrSubcommand => error.exit(),
        _ => Usage::from(error).into(),
    })
}

pub(crate) fn block_on<T>(work: impl Future<Output = anyhow::Result<T>>) -> anyhow::Result<T> {
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
    let result = runtime.block_on(work);
    // A thread may be waiting for input that will never come.
    runtime.shutdown_background();
    result
}

/// Whether this was started by `nohup` or the like. A handler for SIGHUP would undo that.
pub(crate) fn ignores_hangup() -> bool {
    let status = std::fs::read_to_string("/proc/self/status").unwrap_or_default();
    let mask = status.lines().find_map(|line| line.strip_prefix("SigIgn:"));
    let mask = mask.and_then(|mask| u128::from_str_radix(mask.trim(), 16).ok()).unwrap_or(0);
    mask & 1 << (nix::libc::SIGHUP - 1) != 0
}

/// `println!` that returns an error, instead of panicking, when the reader has gone.
macro_rules! say {
    ($($line:tt)*) => { std::io::Write::write_all(&mut std::io::stdout(), (format!($($line)*) + "\n").as_bytes()) };
}
pub(crate) use say;
