//! Why a launch failed, and whether the node may be to blame.
//!
//! A failure is the job's own unless the code that meets it says otherwise. Only a cause that no user can
//! bring about is [`LaunchFault::Node`], since that drains the node with no further check.

use std::{fmt, io};

use crane_model::job::LaunchFault;
use nix::libc::{EIO, ENOTCONN, ESTALE};

/// Begins a task's error in its startup pipe if the node may be to blame.
const UNCONFIRMED: char = '\u{1}';

#[derive(Clone, Debug, Default)]
pub(crate) struct LaunchError {
    pub why: String,
    pub fault: Option<LaunchFault>,
}

impl LaunchError {
    /// Keeps the fault of an error that [`blame`] made.
    pub(crate) fn of(error: &anyhow::Error) -> Self {
        let fault = error.downcast_ref::<Self>().and_then(|blamed| blamed.fault);
        Self { why: format!("{error:#}"), fault }
    }

    /// For a task to tell the supervisor. A task runs as the user, so it cannot confirm a fault.
    pub(crate) fn encode(&self) -> String {
        self.fault.map(|_| UNCONFIRMED).into_iter().chain(self.why.chars()).collect()
    }

    pub(crate) fn decode(text: &str) -> Self {
        let why = text.strip_prefix(UNCONFIRMED);
        Self { why: why.unwrap_or(text).to_owned(), fault: why.map(|_| LaunchFault::Unconfirmed) }
    }
}

impl fmt::Display for LaunchError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.why)
    }
}

impl std::error::Error for LaunchError {}

pub(crate) fn blame(fault: LaunchFault, error: anyhow::Error) -> anyhow::Error {
    LaunchError { why: format!("{error:#}"), fault: Some(fault) }.into()
}

/// Marks an error whose cause may be either the node or the job.
pub(crate) fn suspect_node(error: anyhow::Error) -> anyhow::Error {
    blame(LaunchFault::Unconfirmed, error)
}

/// Marks an error of the job's own files or program if a dead mount or a full node could be its cause.
pub(crate) fn suspect_node_if_unusual(error: anyhow::Error) -> anyhow::Error {
    let mut numbers = error.chain().filter_map(|it| it.downcast_ref::<io::Error>()?.raw_os_error());
    let is_dead_mount = numbers.any(|number| matches!(number, ESTALE | EIO | ENOTCONN));
    if is_dead_mount || lacks_resources(&error) { suspect_node(error) } else { error }
}

pub(crate) fn lacks_resources(error: &anyhow::Error) -> bool {
    error.chain().filter_map(|cause| cause.downcast_ref()).any(crane_process::lacks_resources)
}
