//! `crane store`: backups, checks, and the move from SQLite to PostgreSQL.

use std::path::PathBuf;

use anyhow::ensure;
use clap::{Args, Subcommand};
use crane_model::config::Config;
use crane_model::text::Printable;

use crate::base::output::{outln, print_diagnostic};
use crate::client::discovery::{self, CONFIG_NAME};

#[derive(Args)]
pub(crate) struct Options {
    #[command(subcommand)]
    action: Action,
    /// The controller's configuration [default: $CRANE_CONF]
    #[arg(short = 'C', long, value_name = "FILE", global = true)]
    config: Option<PathBuf>,
}

#[derive(Subcommand)]
enum Action {
    /// Copy the store, which may be in use, to a new SQLite file
    Backup { file: PathBuf },
    /// Fill an empty store from a backup, or PostgreSQL from this controller's SQLite store
    Import {
        /// A backup [default: the SQLite store under CraneBaseDir]
        file: Option<PathBuf>,
    },
    /// Begin a store with no jobs: in an empty PostgreSQL database, or in place of one that is lost
    Create,
    /// List the damaged records of the store, which may be in use, and exit with 1 if it has any
    Check {
        /// A backup to check instead
        file: Option<PathBuf>,
    },
}

pub(crate) async fn run(Options { action, config }: Options) -> anyhow::Result<()> {
    let config = Config::load(&discovery::find(config.as_deref(), &[CONFIG_NAME])?)?;
    let copied = |jobs: u64, direction: &str, file: PathBuf| {
        let plural = if jobs == 1 { "" } else { "s" };
        format!("copied {jobs} job{plural} {direction} {}", Printable(file))
    };
    let work = move || match action {
        Action::Backup { file } => {
            let jobs = crane_ctld::back_up(&config, &file)?;
            let damage = crane_ctld::check_store(&config, Some(&file))?;
            damage.iter().for_each(|line| print_diagnostic("crane", line));
            Ok(copied(jobs, "to", file))
        }
        Action::Import { file } => {
            let file = file.unwrap_or_else(|| config.paths.store());
            crane_ctld::import(&config, &file).map(|jobs| copied(jobs, "from", file))
        }
        Action::Create => {
            crane_ctld::create_store(&config).map(|()| "created the store".to_owned())
        }
        Action::Check { file } => {
            let damage = crane_ctld::check_store(&config, file.as_deref())?;
            damage.iter().try_for_each(|line| outln!("{}", Printable(line)))?;
            ensure!(damage.is_empty(), "the store is damaged");
            Ok("found no damage".to_owned())
        }
    };
    print_diagnostic("crane", tokio::task::spawn_blocking(work).await??);
    Ok(())
}
