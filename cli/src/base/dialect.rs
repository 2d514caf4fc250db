//! Whether a command was called by its Crane name (cbatch) or its Slurm name (sbatch).

use crane_model::job::Rounding;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Dialect {
    Crane,
    Slurm,
}

impl Dialect {
    /// Chooses the value for this dialect.
    pub(crate) fn pick<T>(self, crane: T, slurm: T) -> T {
        if self == Self::Crane { crane } else { slurm }
    }

    /// Slurm rounds a time limit up to a whole minute.
    pub(crate) fn rounding(self) -> Rounding {
        self.pick(Rounding::Exact, Rounding::UpToMinute)
    }
}
