//! Where `crane init` and `crane join` put their files.

use std::fs::DirBuilder;
use std::path::PathBuf;

use anyhow::Context;
use clap::Args;
use crane_model::{Printable, Site};

use super::links;
use crate::client::discovery::SYSTEM_DIR;

#[derive(Args)]
pub(super) struct Home {
    /// Keep everything in this folder, and use no systemd [default: /etc/crane and /var/lib/crane]
    #[arg(long)]
    pub dir: Option<PathBuf>,
}

impl Home {
    /// Where a file of this name goes. Its folder is made if need be.
    pub(super) fn file(&self, name: &str) -> anyhow::Result<PathBuf> {
        let dir = std::path::absolute(self.dir.clone().unwrap_or(SYSTEM_DIR.into()))?;
        let made = DirBuilder::new().recursive(true).create(&dir);
        made.and_then(|()| tempfile::tempfile_in(&dir)).with_context(|| {
            format!("cannot write in {} (run as root, or give --dir)", Printable(&dir))
        })?;
        Ok(dir.join(name))
    }

    /// The line of a new file that says where the daemons keep their data.
    pub(super) fn base_line(&self) -> &'static str {
        if self.dir.is_some() { "CraneBaseDir: .\n" } else { "" }
    }

    /// Makes the data folder, which users must be able to pass through.
    pub(super) fn furnish(&self, Site { paths, .. }: &Site) -> anyhow::Result<()> {
        let made = DirBuilder::new().recursive(true).create(paths.base());
        made.with_context(|| format!("cannot make {}", Printable(paths.base())))?;
        if self.dir.is_some() { links::install(&paths.commands(), true) } else { Ok(()) }
    }
}
