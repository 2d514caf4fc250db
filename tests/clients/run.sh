#!/bin/bash
# Runs unmodified clients of Slurm against Crane. It needs root. Arguments go to pytest, and $CRANE
# names another executable than target/debug/crane.
set -euo pipefail
cd "$(dirname "$0")"

target=$(realpath ../../target)
if ! cmp --silent requirements.txt "$target/clients/requirements.txt"; then
    python3 -m venv --clear "$target/clients"
    "$target/clients/bin/pip" install --quiet --no-deps --requirement requirements.txt
    cp requirements.txt "$target/clients"
fi

export CRANE=${CRANE:-$target/debug/crane}
# The tests run in parallel, since Snakemake always waits 40 s before it first checks a job.
exec ../loopback.sh "$target/clients/bin/pytest" -p no:cacheprovider --numprocesses=5 \
    --basetemp="$target/clients/tmp" "$@"
