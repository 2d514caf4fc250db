//! Keeps a summary of each launch in the spool. It is read only if the controller's store is restored
//! from a backup, which does not know the steps that were launched since.

use std::io::{self, Write};

use crane_model::text::Printable;
use crane_model::wire::StepSummary;
use crane_process::{create_new_file, read_regular_file};
use crane_protos::Message;
use tracing::warn;

use crate::spool::Spool;

pub(super) fn write(spool: &Spool, summary: &StepSummary) -> io::Result<()> {
    create_new_file(&spool.dir(summary.step).summary(), 0o600)?.write_all(&summary.to_bytes())
}

/// A step without one, which an older craned may have launched, is taken to fill the node.
pub(crate) fn read_all(spool: &Spool) -> Vec<StepSummary> {
    let read = |step| {
        let path = spool.dir(step).summary();
        let summary = read_regular_file(&path).and_then(|it| Ok(StepSummary::from_bytes(&it)?));
        summary.inspect_err(|error| warn!("cannot read {}: {error}", Printable(&path))).ok()
    };
    spool.steps().into_iter().flatten().filter_map(read).collect()
}
