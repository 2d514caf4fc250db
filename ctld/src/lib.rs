//! cranectld, the controller.
//!
//! [`cluster::Cluster`] decides: it takes events and the time, and holds no socket, clock or lock.
//! [`owner`] feeds it batches, commits what changed to the [`store`], and only then acts.
//! [`server`] speaks gRPC, and answers queries from the store so that none can stall the owner.
//! On PostgreSQL, a controller is a [`standby`] until it holds the lease.
#![cfg_attr(not(feature = "testing"), allow(unreachable_pub))]

mod api;
mod core;
mod mailer;
mod runtime;
mod simulate;
mod standby;
mod store;
#[cfg(feature = "testing")]
#[doc(hidden)]
pub mod testing;
mod tracer;

use anyhow::{Context, Result};
use crane_model::{Config, Printable};
use crane_process::PidFile;
use crane_tls::Authority;
use tokio::runtime::{Builder, Runtime};
use tokio::signal::unix::{SignalKind, signal};
use tracing::warn;

pub use crate::simulate::{Arrival, first_pass, simulate};
use crate::store::Writer;
use crate::store::lease::Lease;
use crate::store::sql::Location;
pub use crate::store::{back_up, create as create_store, import};

#[derive(PartialEq)]
pub enum Ending {
    /// By SIGTERM or SIGINT.
    Stopped,
    /// Another controller may lead. Nothing in this process can be trusted, so it must start afresh.
    Deposed,
}

/// Serves the cluster. Running jobs carry on without it.
pub fn run(config: Config) -> Result<Ending> {
    let pid_file = config.paths.controller_pid();
    let _alive = PidFile::claim(&pid_file)
        .with_context(|| format!("cannot claim {}", Printable(&pid_file)))?;
    crane_process::allow_many_files();
    config.notices.iter().for_each(|notice| tracing::warn!("{notice}"));
    for why in &config.skipped {
        tracing::warn!("{why}; skipping it until `ccontrol reconfigure`");
    }

    let authority = api::grpc::load_authority(&config)?;
    let location = Location::of(&config);
    let in_store = || format!("cannot use the store {location}");
    if config.database.is_none() {
        store::check_not_moved(&config).with_context(in_store)?;
        let store = Writer::take_over(&location).with_context(in_store)?.with_context(in_store)?;
        return lead(config, authority, store, None);
    }

    // The runtime goes when the wait is over, and with it the connections that it relayed.
    let won = runtime()?.block_on(until_stopped(standby::wait(&config, authority.as_ref())));
    let Some((store, mut lease)) = won.with_context(in_store)? else { return Ok(Ending::Stopped) };
    let ending = lead(read_again(config), authority, store, Some(&mut lease));
    runtime()?.block_on(lease.give_up());
    ending.or_else(|error| match store::is_cut_off(&error) {
        true => {
            warn!("standing down: {error:#}");
            Ok(Ending::Deposed)
        }
        false => Err(error),
    })
}

fn lead(
    config: Config,
    authority: Option<Authority>,
    store: Writer,
    lease: Option<&mut Lease>,
) -> Result<Ending> {
    let (location, operator) = (Location::of(&config), nix::unistd::geteuid().as_raw());
    let in_store = || format!("cannot use the store {location}");
    let (owner, failure) =
        runtime::start(config.clone(), operator, Box::new(store)).with_context(in_store)?;
    if let Some(address) = &config.access.metrics {
        api::metrics::serve(address, owner.clone())?;
    }
    let deposed = async {
        let Some(lease) = lease else { return std::future::pending().await };
        lease.lost().await
    };
    let runtime = runtime()?;
    let served = runtime.block_on(until_stopped(async {
        tokio::select! {
            biased;
            error = deposed => Err(error),
            error = failure => Err(error?.context(in_store())),
            result = api::grpc::serve(config, authority, owner, operator) => result,
        }
    }));
    // A query may be waiting for a database that has gone.
    runtime.shutdown_background();
    served.map(|_| Ending::Stopped)
}

/// The file may have been edited during a long wait. A mistake in it must not stop a takeover.
fn read_again(old: Config) -> Config {
    match Config::load(old.paths.config()) {
        Ok(new) if new.needs_restart_after(&old).is_none() => return new,
        Ok(_) => warn!("keeping the earlier configuration, since the new one needs a restart"),
        Err(why) => warn!("keeping the earlier configuration: {why}"),
    }
    old
}

fn runtime() -> std::io::Result<Runtime> {
    Builder::new_current_thread().enable_all().build()
}

async fn until_stopped<T>(work: impl Future<Output = Result<T>>) -> Result<Option<T>> {
    let (mut terminate, mut interrupt) =
        (signal(SignalKind::terminate())?, signal(SignalKind::interrupt())?);
    tokio::select! {
        result = work => result.map(Some),
        _ = terminate.recv() => Ok(None),
        _ = interrupt.recv() => Ok(None),
    }
}
