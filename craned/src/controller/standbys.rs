//! Learns where the standbys are, and notices a leader that has stopped without hanging up.

use std::fs;
use std::path::Path;
use std::time::Duration;

use crane_model::{Address, Controllers};
use crane_protos::{CallError, Client, replace_file};
use tokio::time::{sleep, timeout};
use tracing::warn;

use crate::controller::route::Remote;

/// Longer than a lease, so that by then there is somewhere else to go.
const SILENCE: Duration = Duration::from_secs(8);
const PAUSE: Duration = Duration::from_secs(1);

/// They are kept in a file, for a craned that starts while the first controller is away.
pub(crate) fn remembered(file: &Path) -> Vec<Address> {
    let text = fs::read_to_string(file).unwrap_or_default();
    text.lines().filter_map(|line| line.parse().ok()).collect()
}

/// Returns when the connection is no longer worth keeping.
pub(crate) async fn follow(mut client: Client, file: &Path) -> Result<(), CallError> {
    let (mut news, mut patience) = (client.watch_controllers().await?, Duration::MAX);
    let silent = |_| CallError::Lost("it has fallen silent".to_owned());
    while let Some(Controllers { mut addresses }) =
        timeout(patience, news.next()).await.map_err(silent)??
    {
        match addresses.len() {
            // This host may know it by another name.
            0 | 1 => addresses.clear(),
            _ => patience = SILENCE,
        }
        let text: String = addresses.iter().map(|address| format!("{address}\n")).collect();
        if remembered(file) != addresses
            && let Err(error) = replace_file(file, text.as_bytes())
        {
            warn!("cannot note where the controllers are: {error}");
        }
    }
    Ok(())
}

/// For a login host, which has no link to follow them on.
pub(crate) async fn keep_following(remote: &Remote) -> ! {
    loop {
        if let Ok(client) = remote.connect().await {
            follow(client, &remote.paths.controllers()).await.ok();
        }
        sleep(PAUSE).await;
    }
}
