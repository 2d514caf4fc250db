//! craned, the node daemon. It relays between the controller and the node's supervisors, and keeps
//! the record that lets each step start at most once.
//!
//! [`ledger::Ledger`] makes every decision, with no sockets and no clock. [`daemon`] feeds it.

mod cgroups;
mod daemon;
mod hooks;
mod ledger;
mod spool;
mod supervisors;
mod sweep;
mod uplink;

use anyhow::{Context, ensure};
pub use crane_cgroup::{Choices as CgroupChoices, Home as CgroupHome};
use crane_model::{Config, NodeName, Printable};
use crane_process::PidFile;

/// Serves as `node` until SIGTERM or SIGINT. Running steps carry on without it.
pub fn run(config: Config, node: NodeName, cgroups: CgroupChoices) -> anyhow::Result<()> {
    ensure!(
        config.nodes.iter().any(|known| known.name == node),
        "{node} is not under Nodes in {}",
        Printable(config.paths.config())
    );
    let pid_file = config.paths.node_pid(&node);
    let _alive = PidFile::claim(&pid_file)
        .with_context(|| format!("cannot claim {}", Printable(&pid_file)))?;
    nix::sys::prctl::set_child_subreaper(true)?;
    crane_process::allow_many_files();
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
    runtime.block_on(daemon::serve(config.paths, node, cgroups))
}
