#!/bin/bash
# Warns each rank of an Open MPI program, on one node.
#
#     cbatch etc/examples/mpirun.sh etc/examples/simulate.sh
#
#CBATCH --time=1h
#CBATCH --nodes=1
#CBATCH --ntasks=2
#CBATCH --signal=B:USR1@5m

# With these set, mpirun would start its daemons through srun, with options that Crane's lacks.
unset "${!SLURM_@}"

# mpirun passes USR1 on to its ranks, so it alone must be warned: with A: they would hear it twice.
# Jobs are not pinned to CPUs, so binding would put every job's ranks on the same ones.
exec mpirun --host "localhost:$CRANE_NTASKS" -n "$CRANE_NTASKS" --bind-to none \
    --mca btl self,vader --mca oob_tcp_if_include lo "$@"
