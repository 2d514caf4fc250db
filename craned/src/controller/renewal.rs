//! Keeps this host's certificate fresh.

use std::time::Duration;

use crane_model::{CertifyRequest, HostCertificate};
use crane_tls::{Credentials, Key};
use tracing::info;

use crate::controller::log_dedup::Troubles;
use crate::controller::route::Remote;

const SHORTEST_PAUSE: Duration = Duration::from_millis(100);
const LONGEST_PAUSE: Duration = Duration::from_secs(60);

/// Renews at once, and then after each third of a lifetime, which leaves two for an outage.
pub(crate) async fn keep_fresh(remote: &Remote) -> ! {
    let (mut pause, mut troubles) = (SHORTEST_PAUSE, Troubles::default());
    loop {
        match renew(remote).await {
            Ok(lifetime) => {
                info!("renewed this host's certificate");
                pause = SHORTEST_PAUSE;
                troubles.clear();
                tokio::time::sleep(lifetime / 3).await;
            }
            Err(error) => {
                troubles.note(format!("cannot renew this host's certificate: {error:#}"));
                tokio::time::sleep(pause).await;
                pause = LONGEST_PAUSE.min(pause * 2);
            }
        }
    }
}

async fn renew(remote: &Remote) -> anyhow::Result<Duration> {
    let (key, path) = (Key::generate()?, remote.paths.credentials());
    let request = CertifyRequest { key: key.public() };
    let HostCertificate { certified, lifetime } = remote.connect().await?.renew(&request).await?;
    tokio::task::spawn_blocking(move || Credentials::new(key, certified).save(&path)).await??;
    Ok(lifetime)
}
