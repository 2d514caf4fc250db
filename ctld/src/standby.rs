//! A controller that is waiting to take over. It opens no port, so nodes try the other controllers,
//! and it relays the calls of its own host's commands to the leader.

use anyhow::{Context, Result};
use crane_model::config::Config;
use crane_tls::{Authority, ControllerEndpoint, Subject};
use tokio::sync::oneshot;

use crate::api::{grpc, metrics};
use crate::store::Writer;
use crate::store::lease::{self, Lease};

/// Tries what only a leader does, so that a standby that could not lead fails at its start and not at
/// a takeover. Its rights in the database are checked once that answers.
pub(crate) async fn check_could_lead(config: &Config, authority: Option<&Authority>) -> Result<()> {
    if let Some(address) = &config.access.metrics {
        metrics::listen_or_warn(address).await;
    }
    grpc::check_can_serve(config, authority).await.context("this controller could not lead")
}

/// Returns once this controller leads.
pub(crate) async fn wait(
    config: &Config,
    authority: Option<&Authority>,
) -> Result<(Writer, Lease)> {
    let (winner, won) = oneshot::channel();
    let (own_config, fingerprint) = (config.clone(), authority.map(Authority::fingerprint));
    std::thread::Builder::new()
        .name("standby".to_owned())
        .spawn(move || winner.send(lease::win(&own_config, fingerprint)).ok().map(drop))?;
    let (paths, addresses) = (&config.paths, &config.access.controllers);
    let Some(authority) = authority.filter(|_| addresses.len() > 1) else { return won.await? };

    let config = authority.issue_credentials(&Subject::Standby)?.client()?;
    let endpoint = ControllerEndpoint { controllers: addresses.clone(), config };
    tokio::select! {
        won = won => won?,
        Err(error) = crane_relay::serve(paths.controller_socket(), move || Ok(endpoint.clone())) => Err(error),
    }
}
