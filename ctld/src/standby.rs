//! A controller that does not lead. It opens no port, which is how nodes know to look elsewhere,
//! and it passes the calls of its host's commands to the one that does.

use anyhow::Result;
use crane_model::Config;
use crane_tls::{Authority, Subject, Way};
use tokio::sync::oneshot;

use crate::store::Writer;
use crate::store::lease::{self, Lease};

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

    let config = authority.own(&Subject::Standby)?.client()?;
    let way = Way { controllers: addresses.clone(), config };
    tokio::select! {
        won = won => won?,
        Err(error) = crane_relay::serve(paths.controller_socket(), move || Ok(way.clone())) => Err(error),
    }
}
