//! Asks the fork server for a trial launch, which shows whether the node can launch any step.

use std::io;
use std::net::Shutdown;
use std::os::fd::AsFd;
use std::os::unix::net::UnixStream;
use std::time::Duration;

use crane_cgroup::NodeCgroups;
use crane_protos::{TRIAL_PASSED, TRIAL_REQUEST};
use tokio::io::AsyncReadExt;
use tokio::sync::Mutex;

use super::fork_server::ForkServer;
use crate::node::{Node, describe_launch_failure};
use crate::spool;

const TIMEOUT: Duration = Duration::from_secs(20);
/// craned must be able to open this many more files, or the next few launches would fail again.
const DESCRIPTORS: usize = 16;

/// The error is the reason for a failed health check.
pub(super) async fn run(
    node: &Node,
    cgroups: &NodeCgroups,
    fork_server: &Mutex<ForkServer>,
) -> Result<(), String> {
    node.spool.probe().map_err(spool::describe_failure)?;
    let why = match tokio::time::timeout(TIMEOUT, ask(node, cgroups, fork_server)).await {
        Ok(Ok(answer)) if answer == TRIAL_PASSED => return Ok(()),
        Ok(Ok(answer)) if answer.is_empty() => "a supervisor dies as it starts".to_owned(),
        Ok(Ok(answer)) => answer,
        Ok(Err(error)) => format!("cannot start a supervisor: {error}"),
        Err(_) => format!("no supervisor started in {} s", TIMEOUT.as_secs()),
    };
    Err(describe_launch_failure(why))
}

async fn ask(
    node: &Node,
    cgroups: &NodeCgroups,
    fork_server: &Mutex<ForkServer>,
) -> io::Result<String> {
    let (ours, theirs) = UnixStream::pair()?;
    (0..DESCRIPTORS).map(|_| ours.try_clone()).collect::<io::Result<Vec<_>>>()?;
    ours.set_nonblocking(true)?;
    cgroups.write_to(&ours)?;
    ours.shutdown(Shutdown::Write)?;
    fork_server.lock().await.request(TRIAL_REQUEST, theirs.as_fd(), &node.children).await?;
    drop(theirs);

    let mut answer = Vec::new();
    // A fork server that fails closes the socket with our message unread, which ends in a reset.
    tokio::net::UnixStream::from_std(ours)?.read_to_end(&mut answer).await.ok();
    Ok(String::from_utf8_lossy(&answer).into_owned())
}
