//! `crane local`: a cluster that lasts as long as one command.

use std::ffi::OsString;
use std::os::unix::process::ExitStatusExt;

use anyhow::Context;
use crane_model::config::Paths;
use crane_model::text::Printable;
use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;
use tokio::signal::unix::{SignalKind, signal};

use super::cluster::Cluster;
use super::settings::Settings;
use crate::admin::background::Lifetime;
use crate::base::output::print_diagnostic;
use crate::base::process::ignores;

pub(super) async fn run(settings: &Settings, command: &[OsString]) -> anyhow::Result<u8> {
    // Catch these signals so that the cluster is always cleaned up. SIGINT is not forwarded, because
    // the terminal sends it to the command too.
    let _interrupt = signal(SignalKind::interrupt())?;
    let mut terminate = signal(SignalKind::terminate())?;
    let mut hangup =
        (!ignores(Signal::SIGHUP)).then(|| signal(SignalKind::hangup())).transpose()?;
    let stray = [Signal::SIGUSR1, Signal::SIGUSR2].into_iter().filter(|signal| !ignores(*signal));
    crane_process::survive_signals(&Vec::from_iter(stray))?;

    let scratch = tempfile::Builder::new()
        .prefix("crane-")
        .tempdir()
        .context("cannot make a temporary folder")?;
    let mut cluster = Cluster::create(scratch.path(), settings, true)?;
    cluster.start(Lifetime::WithThisProcess).await?;

    let code = match spawn(cluster.paths(), command) {
        Ok(mut child) => loop {
            let forwarded = tokio::select! {
                status = child.wait() => {
                    let status = status?;
                    break status.code().or(status.signal().map(|signal| 128 + signal)).unwrap_or(1) as u8;
                }
                _ = terminate.recv() => Signal::SIGTERM,
                Some(()) = async { hangup.as_mut()?.recv().await } => Signal::SIGHUP,
            };
            child.id().map(|pid| kill(Pid::from_raw(pid as i32), forwarded));
        },
        Err(error) => {
            print_diagnostic(
                "crane",
                format_args!("cannot run {}: {error:#}", Printable(&command[0])),
            );
            127
        }
    };
    cluster.stop().await?;
    Ok(code)
}

fn spawn(paths: &Paths, command: &[OsString]) -> anyhow::Result<tokio::process::Child> {
    let inherited =
        std::env::var_os("PATH").unwrap_or_else(|| "/usr/local/bin:/usr/bin:/bin".into());
    let path = std::env::join_paths(
        std::iter::once(paths.commands()).chain(std::env::split_paths(&inherited)),
    )?;
    let mut child = tokio::process::Command::new(&command[0]);
    // If `crane local` runs inside a job, that job belongs to another cluster.
    child
        .args(&command[1..])
        .env("PATH", path)
        .env("CRANE_CONF", paths.config())
        .env_remove("CRANE_JOB_ID");
    Ok(child.spawn()?)
}
