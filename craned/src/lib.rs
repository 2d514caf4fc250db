//! craned, the node daemon. It passes commands and reports between the controller and the node's
//! supervisors, and keeps the spool, which ensures that each step starts at most once.
//!
//! [`reconciler::Reconciler`] makes every decision, with no sockets and no clock, and [`daemon`] feeds it
//! events. On a joined host, craned also forwards the local users' requests to the controller.
#![cfg_attr(not(feature = "testing"), allow(unreachable_pub))]

mod children;
mod controller;
mod daemon;
mod hangup;
pub mod hardware;
mod hooks;
mod node;
mod reconciler;
mod spans;
mod spool;
mod steps;
#[cfg(feature = "testing")]
#[doc(hidden)]
pub mod testing;
mod thread;
mod user_lookups;

use std::time::Duration;

use anyhow::Context;
pub use crane_cgroup::{CgroupOptions as CgroupChoices, CgroupParent as CgroupHome};
use crane_model::config::HostConfig;
use crane_model::node::{HostRole, NodeName};
use crane_model::text::Printable;
use crane_process::PidFile;
use tokio::signal::unix::{SignalKind, signal};

use crate::controller::route::Route;
use crate::controller::{renewal, standbys};

/// tokio resolves the controller's name in a thread, and panics if it has none and cannot start one. So
/// a joined host starts one at once and keeps it, for when the node has run out of processes.
const BLOCKING_THREAD_LIFETIME: Duration = Duration::from_secs(u32::MAX as u64);

/// Serves as `node` until SIGTERM or SIGINT. Running steps carry on without it.
pub fn run(
    host: &HostConfig,
    node: NodeName,
    role: HostRole,
    cgroups: CgroupChoices,
) -> anyhow::Result<()> {
    let pid_file = host.paths.node_pid(&node);
    let _alive = PidFile::claim(&pid_file)
        .with_context(|| format!("cannot claim {}", Printable(&pid_file)))?;
    nix::sys::prctl::set_child_subreaper(true)?;
    crane_process::raise_file_limit();
    let route = Route::of(host);
    let for_jobs = daemon::serve(host.paths.clone(), route.clone(), node, cgroups);
    let for_users = async {
        let Route::Remote(remote) = &route else { return std::future::pending().await };
        let for_relay = remote.clone();
        let endpoint = move || for_relay.endpoint();
        tokio::select! {
            result = crane_relay::serve(host.paths.relay_socket(), endpoint) => result,
            never = standbys::watch_from_login_host(remote), if role == HostRole::Login => never,
            never = renewal::renew_periodically(remote) => never,
        }
    };
    let mut builder = tokio::runtime::Builder::new_current_thread();
    let runtime = builder.enable_all().thread_keep_alive(BLOCKING_THREAD_LIFETIME).build()?;
    if let Route::Remote(_) = route {
        drop(runtime.spawn_blocking(|| ()));
    }
    runtime.block_on(async {
        let (mut terminate, mut interrupt) =
            (signal(SignalKind::terminate())?, signal(SignalKind::interrupt())?);
        let hangups = signal(SignalKind::hangup())?;
        tokio::select! {
            result = for_jobs, if role == HostRole::Compute => result,
            result = for_users => result,
            () = hangup::reconfigure_on(hangups, host, &route) => Ok(()),
            _ = terminate.recv() => Ok(()),
            _ = interrupt.recv() => Ok(()),
        }
    })
}
