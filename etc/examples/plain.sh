#!/bin/bash
# Warns a program that handles USR1 itself.
#
#     cbatch etc/examples/plain.sh etc/examples/simulate.sh
#
#CBATCH --time=1h
#CBATCH --signal=B:USR1@5m

# B: warns the script's own process, and exec makes the program that process.
exec "$@"
