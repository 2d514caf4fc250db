#!/bin/bash
# scratch_system.sh FOLDER LINES: runs bash lines on a copy of this system that vanishes with them.
# It must be started in new mount and pid namespaces.
set -euo pipefail

mkdir "$1/layers"
mount -t tmpfs tmpfs "$1/layers"
for folder in /etc /usr /var; do
    layer=$1/layers$folder
    mkdir -p "$layer"/{upper,work}
    mount -t overlay overlay -o "lowerdir=$folder,upperdir=$layer/upper,workdir=$layer/work" "$folder"
done
# The machine's own systemd, if it has one, must be out of reach.
mount -t tmpfs tmpfs /run

cd "$1"
bash -euo pipefail -c "$2"
