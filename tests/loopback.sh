#!/bin/bash
# loopback.sh COMMAND...: runs it in a network that has only loopback. It needs root.
set -euo pipefail

# getaddrinfo, as Slurm calls it, finds no IPv4 address on a host whose only one is 127.0.0.1.
exec unshare --net sh -ec 'ip link set lo up; ip address add 127.0.0.2/8 dev lo; exec "$@"' sh "$@"
