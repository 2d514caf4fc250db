#!/bin/bash
# scratch_system.sh DIRECTORY LINES: runs bash lines on a copy of this system that vanishes with them.
# It must be started in new mount and pid namespaces.
set -euo pipefail

mkdir "$1/layers"
mount -t tmpfs tmpfs "$1/layers"
for directory in /etc /usr /var; do
    layer=$1/layers$directory
    mkdir -p "$layer"/{upper,work}
    mount -t overlay overlay -o "lowerdir=$directory,upperdir=$layer/upper,workdir=$layer/work" "$directory"
done
# The machine's own systemd, if it has one, must be out of reach.
mount -t tmpfs tmpfs /run

cd "$1"
bash -euo pipefail -c "$2"
