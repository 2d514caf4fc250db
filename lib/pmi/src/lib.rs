//! The server through which the ranks of an MPI program find each other, for `crun --mpi`.
//!
//! It runs as the job's user, one for each step and node, so its threads and libpmix stay out of the
//! supervisor. [`wire`] speaks PMI-1 and PMI-2, and [`pmix`] hosts the system's libpmix. Either way,
//! what ranks share at a fence goes through the supervisor to crun, which gives every node all of it.

mod kvs;
mod pmix;
mod ranks;
mod supervisor;
mod wire;

use anyhow::bail;
use crane_model::step::Mpi;
use crane_model::wire::{FromPmi, ToPmi};

/// Serves until the supervisor, on standard input, has gone.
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
