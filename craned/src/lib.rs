//! craned, the node daemon. It relays between the controller and the node's supervisors, and keeps
//! the record that lets each step start at most once.
//!
//! [`reconciler::Reconciler`] makes every decision, with no sockets and no clock. [`daemon`] feeds it. On a joined
//! host, it also speaks for the users there.
#![cfg_attr(not(feature = "testing"), allow(unreachable_pub))]

mod children;
mod controller;
mod daemon;
pub mod hardware;
mod hooks;
mod reconciler;
mod spans;
mod spool;
mod steps;
#[cfg(feature = "testing")]
#[doc(hidden)]
pub mod testing;

use anyhow::Context;
pub use crane_cgroup::{Choices as CgroupChoices, Home as CgroupHome};
use crane_model::{HostRole, NodeName, Printable, Site};
use crane_process::PidFile;
use tokio::signal::unix::{SignalKind, signal};

use crate::controller::route::Route;
use crate::controller::{renewal, standbys};

/// Serves as `node` until SIGTERM or SIGINT. Running steps carry on without it.
pub fn run(
    site: &Site,
    node: NodeName,
    role: HostRole,
    cgroups: CgroupChoices,
) -> anyhow::Result<()> {
    let pid_file = site.paths.node_pid(&node);
    let _alive = PidFile::claim(&pid_file)
        .with_context(|| format!("cannot claim {}", Printable(&pid_file)))?;
    nix::sys::prctl::set_child_subreaper(true)?;
    crane_process::allow_many_files();
    let route = Route::of(site);
    let for_jobs = daemon::serve(site.paths.clone(), route.clone(), node, cgroups);
    let for_users = async {
        let Route::Remote(remote) = &route else { return std::future::pending().await };
        let own = remote.clone();
        let way = move || own.way();
        tokio::select! {
            result = crane_relay::serve(site.paths.relay_socket(), way) => result,
            never = standbys::keep_following(remote), if role == HostRole::Login => never,
            never = renewal::keep_fresh(remote) => never,
        }
    };
    tokio::runtime::Builder::new_current_thread().enable_all().build()?.block_on(async {
        let (mut terminate, mut interrupt) =
            (signal(SignalKind::terminate())?, signal(SignalKind::interrupt())?);
        tokio::select! {
            result = for_jobs, if role == HostRole::Compute => result,
            result = for_users => result,
            _ = terminate.recv() => Ok(()),
            _ = interrupt.recv() => Ok(()),
        }
    })
}
