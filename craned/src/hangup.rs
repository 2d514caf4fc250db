//! On SIGHUP, craned reads its file again. The rest of its settings come from the controller.

use crane_model::config::{ControllerLocation, HostConfig};
use tokio::signal::unix::Signal;
use tracing::{info, warn};

use crate::controller::route::Route;

/// `running` is the configuration that craned started with.
pub(crate) async fn reconfigure_on(mut hangups: Signal, running: &HostConfig, route: &Route) {
    while hangups.recv().await.is_some() {
        match reconfigure(running, route) {
            Ok(()) => info!("SIGHUP: reconfigured"),
            Err(why) => warn!("SIGHUP: keeping the earlier configuration: {why}"),
        }
    }
}

fn reconfigure(running: &HostConfig, route: &Route) -> anyhow::Result<()> {
    let HostConfig { paths, reach } = HostConfig::load(running.paths.config())?;
    anyhow::ensure!(paths == running.paths, "a change of CraneBaseDir needs a restart");
    match (route, reach) {
        (Route::Remote(remote), ControllerLocation::Joined(address)) => remote.set_address(address),
        (Route::Local(_), ControllerLocation::OneHost | ControllerLocation::Controller(_)) => {}
        _ => anyhow::bail!("adding or removing JoinedTo needs a restart"),
    }
    Ok(())
}
