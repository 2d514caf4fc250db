#!/bin/bash
# Warns each rank of an Open MPI program, on every node.
#
#     cbatch etc/examples/mpirun.sh etc/examples/simulate.sh
#
#CBATCH --time=1h
#CBATCH --ntasks=2
#CBATCH --signal=B:USR1@5m

# mpirun passes USR1 on to its ranks, so it alone must be warned: with A: they would get it twice.
# Where jobs are not pinned to CPUs, binding would put every job's ranks on the same ones.
exec mpirun --bind-to none "$@"
