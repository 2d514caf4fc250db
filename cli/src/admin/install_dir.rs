//! Where `crane init` and `crane join` put their files.

use std::fs::DirBuilder;
use std::path::PathBuf;

use anyhow::Context;
use clap::Args;
use crane_model::config::HostConfig;
use crane_model::text::Printable;

use super::links;
use crate::client::discovery::SYSTEM_DIR;

#[derive(Args)]
pub(super) struct InstallDir {
    /// Keep everything in this directory, and do not use systemd [default: /etc/crane and /var/lib/crane]
    #[arg(long)]
    pub dir: Option<PathBuf>,
}

impl InstallDir {
    /// The path of a configuration file. Creates its directory, and checks that it is writable.
    pub(super) fn file(&self, name: &str) -> anyhow::Result<PathBuf> {
        let dir = std::path::absolute(self.dir.clone().unwrap_or(SYSTEM_DIR.into()))?;
        let made = DirBuilder::new().recursive(true).create(&dir);
        made.and_then(|()| tempfile::tempfile_in(&dir)).with_context(|| {
            format!("cannot write in {} (run as root, or give --dir)", Printable(&dir))
        })?;
        Ok(dir.join(name))
    }

    /// The `CraneBaseDir` line for a new configuration file, or nothing for the default.
    pub(super) fn base_dir_setting(&self) -> &'static str {
        if self.dir.is_some() { "CraneBaseDir: .\n" } else { "" }
    }

    /// Creates the data directory, which users must be able to search, and with `--dir` the commands.
    pub(super) fn create_data_dir(
        &self,
        HostConfig { paths, .. }: &HostConfig,
    ) -> anyhow::Result<()> {
        let made = DirBuilder::new().recursive(true).create(paths.base());
        made.with_context(|| format!("cannot make {}", Printable(paths.base())))?;
        if self.dir.is_some() { links::install(&paths.commands(), true) } else { Ok(()) }
    }
}
