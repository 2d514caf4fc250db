//! The server through which the ranks of an MPI program find each other, for `crun --mpi`.
//!
//! One server runs for each step on each node, as the job's user, which keeps its threads and
//! libpmix out of the supervisor. Start at [`run`]. `wire.rs` implements PMI-1 and PMI-2, and
//! `pmix.rs` hosts the system's libpmix. In both cases, the data shared at a fence goes through the
//! supervisor to crun, which sends all of it to every node.

mod kvs;
mod pmix;
mod ranks;
mod supervisor;
mod wire;

use anyhow::bail;
use crane_model::step::Mpi;
use crane_model::wire::{FromPmi, ToPmi};

/// Serves until the supervisor closes the socket on standard input.
pub fn run() -> anyhow::Result<()> {
    nix::sys::prctl::set_name(c"crane-pmi")?;
    let mut receiver = supervisor::Receiver::default();
    let Some(ToPmi::Setup(setup)) = receiver.next()? else { bail!("no setup arrived") };
    let served = match setup.mpi {
        Mpi::Pmi2 => wire::serve(&setup, receiver),
        Mpi::Pmix => pmix::serve(&setup, receiver),
    };
    served.inspect_err(|error| supervisor::send(FromPmi::Failed(format!("{error:#}"))))
}
