//! Renews this host's certificate long before it expires.

use std::time::Duration;

use crane_model::api::{CertificateRequest, HostCertificate};
use crane_tls::{Credentials, Key};
use tracing::info;

use super::log_dedup::LogDedup;
use super::route::Remote;

const MIN_PAUSE: Duration = Duration::from_millis(100);
const MAX_PAUSE: Duration = Duration::from_secs(60);

/// Renews at once, and then after each third of the lifetime, which leaves two thirds for an outage.
pub(crate) async fn renew_periodically(remote: &Remote) -> ! {
    let (mut pause, mut errors) = (MIN_PAUSE, LogDedup::default());
    loop {
        match renew(remote).await {
            Ok(lifetime) => {
                info!("renewed this host's certificate");
                pause = MIN_PAUSE;
                errors.clear();
                tokio::time::sleep(lifetime / 3).await;
            }
            Err(error) => {
                errors.warn(format!("cannot renew this host's certificate: {error:#}"));
                tokio::time::sleep(pause).await;
                pause = MAX_PAUSE.min(pause * 2);
            }
        }
    }
}

async fn renew(remote: &Remote) -> anyhow::Result<Duration> {
    let (key, path) = (Key::generate()?, remote.paths.credentials());
    let request = CertificateRequest { key: key.public() };
    let HostCertificate { certified, lifetime } = remote.connect().await?.renew(&request).await?;
    tokio::task::spawn_blocking(move || Credentials::new(key, certified).save(&path)).await??;
    Ok(lifetime)
}
