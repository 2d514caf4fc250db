//! How the ranks of an MPI program find each other: what a supervisor and its PMI server say.

use std::ffi::OsString;
use std::path::PathBuf;

use crate::resources::NodeAllocation;
use crate::step::{Distribution, Mpi};

/// The name under which the executable is a PMI server.
pub const PMI_SERVER_NAME: &str = "crane-pmi";

/// Why a task that has exited is taken to have aborted.
pub const LEFT_EARLY: &str = "it has exited, and others wait for it at a fence";

#[derive(Clone, Debug, PartialEq)]
pub struct PmiSetup {
    pub mpi: Mpi,
    /// The same on every node, and for no other step.
    pub name: String,
    pub layout: Vec<NodeAllocation>,
    pub distribution: Distribution,
    pub node_index: u32,
    /// The user's, and removed with the step.
    pub folder: PathBuf,
    /// For [`Mpi::Pmi2`], a descriptor that leads to each task of this node.
    pub sockets: Vec<i32>,
}

#[derive(Clone, Debug, PartialEq)]
pub enum ToPmi {
    /// The first.
    Setup(PmiSetup),
    /// What every node gave to the oldest open fence, end to end.
    Fenced(OsString),
}

#[derive(Clone, Debug, PartialEq)]
pub enum FromPmi {
    /// The first: for each task of this node, what to add to its environment, in the form of
    /// [`crate::job::Payload::environment`].
    Ready {
        environments: Vec<OsString>,
    },
    /// Instead of that.
    Failed(String),
    /// Every task of this node has reached a fence, with this for the others.
    Fence(OsString),
    Abort {
        task: u32,
        code: u8,
        why: String,
    },
}
