//! Whether a command was called by its Crane name (cbatch) or its Slurm name (sbatch).

use crane_model::Rounding;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Dialect {
    Crane,
    Slurm,
}

impl Dialect {
    pub(crate) fn pick<T>(self, crane: T, slurm: T) -> T {
        if self == Self::Crane { crane } else { slurm }
    }

    pub(crate) fn rounding(self) -> Rounding {
        self.pick(Rounding::Exact, Rounding::UpToMinute)
    }
}
