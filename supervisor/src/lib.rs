//! csupervisor runs one step's tasks on one node, and keeps that step's timers.
//!
//! It has one thread and no runtime: [`main_loop::Supervisor`] waits in one `poll` for its timer,
//! its children and its sockets. Once it has the launch, it needs no daemon. The timer rule is
//! [`crane_model::Timers`], and [`signals::recipients`] decides who gets a warning.

mod control;
mod fork_server;
mod io;
mod launch;
mod log;
mod main_loop;
mod mpi;
mod signals;
mod tasks;

use std::path::PathBuf;

use anyhow::Context;
use crane_model::{NodeName, StepKey};

use crate::control::craned::Control;
use crate::control::wakeups::Wakeups;
use crate::launch::exec::Assignment;
use crate::main_loop::Supervisor;

/// What craned tells a supervisor on its command line.
pub struct Options {
    pub node: NodeName,
    pub spool: PathBuf,
    /// The cluster's configuration file, for the tasks' `CRANE_CONF`.
    pub config: PathBuf,
    /// The folder of command names, for tasks that bring no `PATH`.
    pub commands: PathBuf,
    /// The host's key and certificate, if it has joined a cluster.
    pub credentials: PathBuf,
}

/// Runs the step that craned sends to the listening socket on standard input, to its end. It takes
/// a launch only for its node and for `step`. With no step, it is the [`fork_server`].
pub fn run(options: Options, step: Option<StepKey>) -> anyhow::Result<()> {
    crane_process::withhold_descriptors();
    let step = step.map_or_else(|| fork_server::serve(&options.node), |step| Ok(Some(step)))?;
    let Some(step) = step else { return Ok(()) };

    nix::sys::prctl::set_name(c"csupervisor")?;
    nix::sys::prctl::set_child_subreaper(true)?;
    nix::unistd::setsid()?;
    let wakeups = Wakeups::new()?;

    let (control, launch) = Control::await_launch().context("no launch arrived")?;
    let assignment = Assignment::new(options, step, launch, crane_process::monotonic())?;
    Supervisor::run(assignment, control, wakeups).with_context(|| format!("step {step}"))
}
