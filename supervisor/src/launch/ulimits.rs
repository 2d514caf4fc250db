//! Gives a task its submitter's soft ulimits in place of craned's, up to the node's hard limits.

use crane_model::step::{Ulimit, UlimitKind};
use nix::sys::resource::{getrlimit, setrlimit};

/// craned raises its own limit, but programs that use `select` break above this one.
const USUAL_OPEN_FILES: Ulimit = Ulimit { kind: UlimitKind::Nofile, soft: 1024 };

/// Call it last before `exec`, since the limits may be too tight for setting the task up.
pub(super) fn apply(submitted: &[Ulimit]) -> nix::Result<()> {
    for Ulimit { kind, soft } in [&USUAL_OPEN_FILES].into_iter().chain(submitted) {
        let (_, hard) = getrlimit(kind.resource())?;
        setrlimit(kind.resource(), hard.min(*soft), hard)?;
    }
    Ok(())
}
