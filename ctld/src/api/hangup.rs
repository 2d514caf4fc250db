//! SIGHUP does what `ccontrol reconfigure` does. Its outcome goes to the log.

use crane_model::job::User;
use tokio::signal::unix::{SignalKind, signal};
use tracing::{info, warn};

use super::authentication::Peer;
use super::service::Service;

/// Acts in the name of `operator`, the user who runs the controller. It returns only on an error.
pub(super) async fn reconfigure_on_hangup(service: &Service, operator: u32) -> anyhow::Result<()> {
    let user = User { uid: operator, gid: nix::unistd::getegid().as_raw() };
    let identity = service.authenticator.identify(Peer::ControllerHost { user, standby: None })?;
    let mut hangups = signal(SignalKind::hangup())?;
    // The signal may have come while the store was being read, which is after the file was.
    let mut is_due = crane_process::had_hangup();
    while std::mem::take(&mut is_due) || hangups.recv().await.is_some() {
        match service.reconfigure(&identity).await {
            Ok(done) => {
                done.notices.iter().for_each(|notice| warn!("{notice}"));
                info!("SIGHUP: reconfigured");
            }
            Err(why) => warn!("SIGHUP: keeping the earlier configuration: {why}"),
        }
    }
    Ok(())
}
