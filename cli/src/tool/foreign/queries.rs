//! The options of squeue, sinfo, sacct, scancel and scontrol that Crane does not act on.

use super::{Foreign, hint};
use crate::tool::Tool::{self, Acct, Cancel, Control, Info, Queue};

const ALL: &[Tool] = &[Queue, Info, Acct, Cancel, Control];

#[rustfmt::skip]
pub(super) const OPTIONS: &[Foreign] = &[
    hint(ALL, "--federation", "a cluster belongs to no federation"),
    hint(ALL, "-M --clusters=NAMES", "name another cluster's configuration with --config").refused_unless(&["all"]),
];
