//! `crane init`, `token` and `join`: from bare hosts to a cluster.

mod init;
mod join;
mod service;
mod token;

use std::fs::DirBuilder;
use std::path::{Path, PathBuf};

use anyhow::Context;
use clap::{Args, Subcommand};
use crane_model::{Printable, Site};
use crane_tls::Credentials;
use nix::sys::stat::{Mode, umask};

use self::service::Service;
use crate::discovery::{HOST_NAME, SYSTEM_DIR};
use crate::personal::links;
use crate::tool::complain;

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
    complain("crane", format_args!("craned has stopped on {name}; any jobs there carry on"));
    Ok(())
}

#[derive(Args)]
struct Home {
    /// Keep everything in this folder, and use no systemd [default: /etc/crane and /var/lib/crane]
    #[arg(long)]
    dir: Option<PathBuf>,
}

impl Home {
    /// Where a file of this name goes. Its folder is made if need be.
    fn file(&self, name: &str) -> anyhow::Result<PathBuf> {
        let dir = std::path::absolute(self.dir.clone().unwrap_or(SYSTEM_DIR.into()))?;
        let made = DirBuilder::new().recursive(true).create(&dir);
        made.and_then(|()| tempfile::tempfile_in(&dir)).with_context(|| {
            format!("cannot write in {} (run as root, or give --dir)", Printable(&dir))
        })?;
        Ok(dir.join(name))
    }

    /// The line of a new file that says where the daemons keep their data.
    fn base_line(&self) -> &'static str {
        if self.dir.is_some() { "CraneBaseDir: .\n" } else { "" }
    }

    /// Makes the data folder, which users must be able to pass through.
    fn furnish(&self, Site { paths, .. }: &Site) -> anyhow::Result<()> {
        let made = DirBuilder::new().recursive(true).create(paths.base());
        made.with_context(|| format!("cannot make {}", Printable(paths.base())))?;
        if self.dir.is_some() { links::install(&paths.commands(), true) } else { Ok(()) }
    }
}
