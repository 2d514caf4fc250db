//! `crane init`, `token` and `join`: from bare hosts to a cluster.

use std::path::Path;

use clap::Subcommand;
use crane_model::Site;
use crane_tls::Credentials;
use nix::sys::stat::{Mode, umask};

use super::home::Home;
use super::service::Service;
use super::{init, join, token};
use crate::base::output::print_diagnostic;
use crate::client::discovery::{HOST_NAME, SYSTEM_DIR};

#[derive(Subcommand)]
pub(crate) enum Command {
    /// Make this host the controller of a new cluster, and print the command that joins it
    Init(init::Options),
    /// Print a command with which more hosts can join
    Token(token::Options),
    /// Make this host a node or a login host of a cluster
    Join(join::Options),
}

pub(crate) async fn run(command: Command) -> anyhow::Result<()> {
    // The daemons must not hold the caller's pipes open.
    crane_process::withhold_descriptors();
    // Users must be able to read the way to the cluster.
    umask(Mode::from_bits_truncate(0o022));
    match command {
        Command::Init(options) => init::run(options).await,
        Command::Token(options) => token::run(options).await,
        Command::Join(options) => join::run(options).await,
    }
}

/// `crane down`, for a folder that `crane join` made.
pub(crate) async fn stop_craned(dir: &Path) -> anyhow::Result<()> {
    let site = Site::load(&dir.join(HOST_NAME))?;
    let name = Credentials::load(&site.paths.credentials())?.host()?.name;
    let home = Home { dir: (dir != Path::new(SYSTEM_DIR)).then(|| dir.to_owned()) };
    Service::new(&site, Some(&name), &home).stop().await?;
    print_diagnostic(
        "crane",
        format_args!("craned has stopped on {name}; any jobs there carry on"),
    );
    Ok(())
}
