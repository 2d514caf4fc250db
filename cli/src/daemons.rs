//! The entry points of cranectld, craned and csupervisor.

use std::ffi::OsString;
use std::path::PathBuf;
use std::process::ExitCode;

use clap::{Args, CommandFactory, FromArgMatches, Parser};
use crane_craned::{CgroupChoices, CgroupHome};
use crane_model::{Config, NodeName};
use nix::sys::signal::Signal;
use nix::sys::stat::{Mode, umask};

use crate::controller::find_config;
use crate::tool::{complain, parse};

pub(crate) const NAMES: [&str; 3] = ["cranectld", "craned", "csupervisor"];

/// Crane's controller. It stays in the foreground and logs to its error output.
#[derive(Parser)]
#[command(name = "cranectld", version)]
struct Controller {
    #[command(flatten)]
    daemon: Daemon,
}

/// Crane's node daemon. It stays in the foreground and logs to its error output.
#[derive(Parser)]
#[command(name = "craned", version)]
struct Node {
    /// This node's name in the configuration [default: the host's name, up to its first dot]
    #[arg(long, value_name = "NAME")]
    node: Option<NodeName>,
    /// Put jobs and supervisors beneath this cgroup, which is craned's to manage, or with `none` use
    /// no cgroups [default: beneath craned's own]
    #[arg(long, value_name = "PATH")]
    cgroup: Option<CgroupHome>,
    /// Other nodes have this host's CPUs too, so pin no job
    #[arg(long)]
    shared_host: bool,
    #[command(flatten)]
    daemon: Daemon,
}

#[derive(Args)]
struct Daemon {
    /// The cluster's configuration [default: $CRANE_CONF, then /etc/crane/config.yaml]
    #[arg(short = 'C', long, value_name = "FILE")]
    config: Option<PathBuf>,
    /// Leave the terminal's session
    #[arg(long, hide = true)]
    own_session: bool,
    /// Stop when the parent process goes
    #[arg(long, hide = true)]
    with_parent: bool,
}

/// Runs one step on one node. Only craned starts it.
#[derive(Parser)]
#[command(name = "csupervisor", version)]
struct Supervisor {
    #[arg(long)]
    node: NodeName,
    #[arg(long)]
    spool: PathBuf,
    #[arg(long)]
    config: PathBuf,
    #[arg(long)]
    commands: PathBuf,
}

pub(crate) fn commands() -> [clap::Command; NAMES.len()] {
    [Controller::command(), Node::command(), Supervisor::command()]
}

pub(crate) fn main(name: &str, arguments: &[OsString]) -> ExitCode {
    match run(name, arguments) {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            complain(name, format_args!("{error:#}"));
            ExitCode::FAILURE
        }
    }
}

fn run(name: &str, arguments: &[OsString]) -> anyhow::Result<()> {
    match name {
        "cranectld" => {
            crane_ctld::run(read::<Controller>(arguments)?.daemon.prepare(c"cranectld")?)
        }
        "craned" => {
            let Node { node, cgroup, shared_host, daemon } = read(arguments)?;
            let node = node.map_or_else(|| short_host_name().parse(), Ok)?;
            let cgroups =
                CgroupChoices { home: cgroup.unwrap_or_default(), shares_host: shared_host };
            crane_craned::run(daemon.prepare(c"craned")?, node, cgroups)
        }
        _ => {
            let Supervisor { node, spool, config, commands } = read(arguments)?;
            crane_supervisor::run(crane_supervisor::Options { node, spool, config, commands })
        }
    }
}

fn read<T: CommandFactory + FromArgMatches>(arguments: &[OsString]) -> anyhow::Result<T> {
    Ok(T::from_arg_matches(&parse(T::command(), arguments)?)?)
}

impl Daemon {
    fn prepare(self, name: &std::ffi::CStr) -> anyhow::Result<Config> {
        nix::sys::prctl::set_name(name)?;
        if self.own_session {
            nix::unistd::setsid()?;
        }
        if self.with_parent {
            nix::sys::prctl::set_pdeathsig(Signal::SIGTERM)?;
        }
        crane_process::withhold_descriptors();
        // Users must be able to reach the socket, and their own files in the spool.
        umask(Mode::from_bits_truncate(0o022));
        tracing_subscriber::fmt()
            .with_writer(std::io::stderr)
            .with_target(false)
            .log_internal_errors(false)
            .init();
        find_config(self.config.as_deref())
    }
}

pub(crate) fn short_host_name() -> String {
    let name = nix::unistd::gethostname().unwrap_or_default();
    name.to_string_lossy().split('.').next().unwrap_or_default().to_owned()
}
