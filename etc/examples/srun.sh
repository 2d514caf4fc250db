#!/bin/bash
# Warns each task of a step, on every node.
#
#     cbatch etc/examples/srun.sh etc/examples/simulate.sh
#
#SBATCH --time=1:00:00
#SBATCH --ntasks=2
#SBATCH --signal=T:USR1@300

# The tasks are warned directly, so the script needs no trap. T: skips their child processes;
# without it, every process of the step is warned.
srun "$@"
