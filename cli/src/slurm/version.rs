//! What `--version` prints.

use crate::base::dialect::Dialect;

/// The release whose commands the `s` names follow. MPI launchers choose srun's options by it.
pub(crate) const SLURM_RELEASE: &str = "23.02.0";

pub(crate) fn text(dialect: Dialect) -> String {
    let own = env!("CARGO_PKG_VERSION");
    dialect.pick(own.to_owned(), format!("{SLURM_RELEASE} (Crane {own})"))
}
