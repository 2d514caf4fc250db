#!/bin/bash
# Runs Debian's PostgreSQL in the foreground, with its data and its socket in DIR, and no port unless
# a SETTING opens one. The user crane, whose password is "se:cret", owns the database crane.
#
#     postgres.sh DIR [-c SETTING=VALUE]...
set -euo pipefail
dir=$1
shift
cd /
if ((EUID == 0)); then
    chown -R postgres: "$dir"
    exec setpriv --reuid=postgres --regid=postgres --clear-groups bash -s "$dir" "$@" <"$0"
fi
PATH=$(printf '%s\n' /usr/lib/postgresql/*/bin | tail -n 1):$PATH

if ! [[ -e $dir/data ]]; then
    initdb --no-sync --locale=C --auth=scram-sha-256 --pwfile=<(echo unused) "$dir/data" >/dev/null
    echo "host all all 127.0.0.0/8 scram-sha-256" >>"$dir/data/pg_hba.conf"
    printf '%s\n' "CREATE USER crane PASSWORD 'se:cret'" 'CREATE DATABASE crane OWNER crane' |
        postgres --single -F -D "$dir/data" -c log_checkpoints=off postgres >/dev/null
fi
exec postgres -D "$dir/data" -k "$dir" -c listen_addresses= -c log_min_messages=panic "$@"
