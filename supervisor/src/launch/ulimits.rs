//! Gives a task its submitter's limits in place of the daemon's.

use crane_model::{Ulimit, UlimitKind};
use nix::sys::resource::{getrlimit, setrlimit};

/// craned raises its own limit, but programs that use `select` break above this one.
const USUAL_OPEN_FILES: Ulimit = Ulimit { kind: UlimitKind::Nofile, soft: 1024 };

/// Call it last before `exec`, since the limits may be too tight for setting the task up.
pub(crate) fn adopt(submitters: &[Ulimit]) -> nix::Result<()> {
    for Ulimit { kind, soft } in [&USUAL_OPEN_FILES].into_iter().chain(submitters) {
        let (_, hard) = getrlimit(kind.resource())?;
        setrlimit(kind.resource(), hard.min(*soft), hard)?;
    }
    Ok(())
}

/// The daemon may be shielded from the OOM killer, and a task that was would hang at its limit.
/// Call it before changing user, after which `/proc/self` cannot be written to until `exec`.
pub(crate) fn drop_oom_shield() {
    std::fs::write("/proc/self/oom_score_adj", "0").ok();
}
