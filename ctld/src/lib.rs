//! cranectld, the controller.
//!
//! [`cluster::Cluster`] decides: it takes events and the time, and holds no socket, clock or lock.
//! [`owner`] feeds it batches, commits what changed to the [`store`], and only then acts.
//! [`server`] speaks gRPC, and answers queries from the store so that none can stall the owner.

mod cluster;
mod mailer;
mod metrics;
mod owner;
mod rig;
mod server;
mod simulation;
mod store;
mod tracer;

use anyhow::Context;
use crane_model::{Config, Printable};
use crane_process::PidFile;

pub use crate::simulation::{Arrival, simulate};
use crate::store::Sqlite;

/// Serves the cluster until SIGTERM or SIGINT. Running jobs carry on without it.
pub fn run(config: Config) -> anyhow::Result<()> {
    let (paths, address) = (config.paths.clone(), config.access.controller.clone());
    let scraped_at = config.access.metrics.clone();
    let _alive = PidFile::claim(&paths.controller_pid())
        .with_context(|| format!("cannot claim {}", Printable(paths.controller_pid())))?;
    crane_process::allow_many_files();
    config.notices.iter().for_each(|notice| tracing::warn!("{notice}"));
    for why in &config.skipped {
        tracing::warn!("{why}; skipping it until `ccontrol reconfigure`");
    }

    let in_store = || format!("cannot use the store {}", Printable(paths.store()));
    let store = Sqlite::open(&paths.store()).with_context(in_store)?;
    let operator = nix::unistd::geteuid().as_raw();
    let owner = owner::start(config, operator, Box::new(store)).with_context(in_store)?;
    if let Some(address) = scraped_at {
        metrics::serve(&address, owner.clone())?;
    }

    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
    runtime.block_on(server::serve(paths, address, owner, operator))
}
