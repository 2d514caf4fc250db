#!/bin/bash
# make.sh EXECUTABLE NAME: makes the sample tests/samples/NAME with that build. It needs root.
#
# A sample is a cluster at the moment of a power cut, with every kind of record in it. One named
# format-N has a SQLite store, and is a directory with two files:
#
#   cluster.tar.gz   config.yaml, the store and the spool
#   shown.json       what that build showed of the jobs, steps and reservations just before
#
# One named postgresql-N is the same two files with the prefix "postgresql-N.", and its archive has
# the store as a dump, database.sql. It is not a directory, because the tests of earlier releases
# open every directory here as a SQLite sample.
#
# tests/e2e/upgrading.rs opens each with today's build. Make a sample when the store's format changes,
# and never make it again. This script may use only what every sample's build could do.
#
#   format-1       commit faffe71, built by `cargo install crane --debug --locked --git URL --rev faffe71`
#   format-2       commit 65fab2a
#   postgresql-1   commit 337e59c
#   the others     the commit that added the sample
set -euo pipefail

# In namespaces of its own, nothing of this host gets into the sample, and every process dies at once.
if (($$ != 1)); then
    (($# == 2)) || { echo "usage: $0 EXECUTABLE NAME" >&2 && exit 2; }
    samples=$(realpath "$(dirname "$0")")
    case $2 in
    postgresql-*) prefix=$samples/$2. ;;
    *) prefix=$samples/$2/ && mkdir "$prefix" ;;
    esac
    [[ ! -e ${prefix}shown.json ]] || { echo "$2 exists" >&2 && exit 1; }
    exec env -i PATH=/usr/bin:/bin TZ=UTC \
        unshare --pid --fork --mount-proc --uts bash "$samples/make.sh" "$(realpath "$1")" "$prefix"
fi
prefix=$2
hostname sample
mount -t tmpfs none /srv
mount -t tmpfs none /sys/fs/cgroup
echo 00000000-0000-0000-0000-000000000000 >/srv/boot
mount --bind /srv/boot /proc/sys/kernel/random/boot_id
install "$1" /srv/crane
cd /srv

await() {
    timeout 60 bash -c "until $1; do sleep .1; done"
}

# is STATE JOB
is() {
    await "cacct -XNP -o State -j $2 | tail -1 | grep -qx $1"
}

# submit NAME COMMAND [OPTION...]: its id is in $job. It needs nothing of the host that opens the sample.
submit() {
    job=$(cbatch --parsable -J "$1" --chdir=/ --output=none --export=NONE --mem=100 "${@:3}" --wrap "$2")
}

database=()
if [[ $prefix == *. ]]; then
    url='postgresql://crane:se%3Acret@/crane?host=/srv/database'
    database=(--set "Database=$url")
    mkdir database
    "$(dirname "$0")/../postgres.sh" /srv/database &
    await "psql --command= '$url' 2>/dev/null"
fi

# Fair share alone decides priority, and forgets nothing, so that usage can be seen at any later date.
./crane up --dir cluster "${database[@]}" --set KillWait=1 --set 'Licenses=[{name: solver, quantity: 4}]' \
    --set 'Nodes=[{name: "n[1-2]", cpu: 8, memory: 8G, features: [fast]}]' \
    --set PriorityWeightAge=0 --set PriorityWeightFairShare=4000000000 --set PriorityDecayHalfLife=36500d
export PATH=/srv/cluster/bin:$PATH CRANE_CONF=/srv/cluster/config.yaml
# shellcheck disable=SC2016
first_run_waits='[ "$CRANE_RESTART_COUNT" != 0 ] || sleep 600'

submit completed 'crun sleep 2' -N2 -n16 -A heavy --comment=$'two\nlines' && is COMPLETED "$job"
submit failed 'exit 3' && is FAILED "$job"
submit timeout 'trap "" USR1; sleep 600' --time=2s --signal=B:USR1@1 && is TIMEOUT "$job"
submit cancelled true --hold && ccancel "$job"
# shellcheck disable=SC2016
submit requeued 'exit $((CRANE_RESTART_COUNT ? 0 : 9))' --requeue-on=exit:9 && is COMPLETED "$job"
crun -J interactive true

submit running "crun sh -c '$first_run_waits'" -N2 -L solver:2 --time=2h --signal=B:USR2@5m,CONT@1h
running=$job
await "cqueue -Ns -o JobID | grep -q '$running\.0'"
ccontrol update JobId="$running" TimeLimit=30m
await "ccontrol show job $running | grep -q Status=SENT"
submit suspended "$first_run_waits" && is RUNNING "$job" && ccontrol suspend "$job"
submit unrepeatable 'sleep 600' --no-requeue && is RUNNING "$job"
submit array "[ \$CRANE_ARRAY_TASK_ID != 1 ] || { $first_run_waits; }" --array=0-6%1
is RUNNING "${job}_1" && ccancel "${job}_5"
submit dependent true --dependency="afterok:$running,afterany:$job"
submit doomed true --dependency=afterok:2
submit heavy true --begin=2100-01-01 --deadline=2101-01-01 -A heavy --constraint=fast --exclusive
submit light true --begin=2100-01-01 -A light -w n1 -x n2
ccontrol create ReservationName=later StartTime=2100-01-01 Duration=90 Nodes=n2 Users=root Accounts=a,b
submit reserved true --reservation=later -A a --time=5
# It exits with 7 if its script, its argument and its environment all still hold the byte.
# shellcheck disable=SC2016
printf '#!/bin/sh\n[ "$1$BYTE" = "\xff\xff" ] && exit 7\n' >bytes.sh
BYTE=$'\xff' cbatch --hold -J $'held\xff' --comment=$'\xfe' --chdir=/ --output=none bytes.sh $'\xff'

# This one ends once its craned has gone, so only the spool has its result.
submit unreported 'until [ -e /srv/go ]; do sleep .1; done; exit 5' -w n1
await "test -s cluster/spool/n1/$job.0.batch/tasks"
kill -KILL "$(cat cluster/run/craned-n1.pid)" "$(cat cluster/run/craned-n2.pid)"
touch go
await "test -e cluster/spool/n1/$job.0.batch/result"

all=$(cacct -XN -o Job | sort -un | xargs)
# shellcheck disable=SC2086
printf '{"jobs": %s, "runs": %s, "reservations": %s}\n' "$(ccontrol --json show job $all)" \
    "$(cacct --json)" "$(ccontrol --json show reservation)" | tr -d '\n' | tr -s ' ' >"${prefix}shown.json"
kill -KILL "$(cat cluster/run/cranectld.pid)"
store=state
if ((${#database[@]})); then
    store=database.sql
    # Only recent versions of psql know the \restrict commands.
    pg_dump --no-owner --exclude-schema=trace "$url" | sed '/^\\\(un\)\?restrict /d' >cluster/$store
    sed -i '/^Database/d' cluster/config.yaml
fi
tar --create --gzip --warning=no-file-ignored --exclude='trace.db*' --file "${prefix}cluster.tar.gz" \
    --directory cluster config.yaml $store spool
