#!/bin/bash
# Runs at each boot of the virtual machine in tests/systemd.sh. The host is controller and node.
set -eEuo pipefail

fail() {
    set +e
    echo "failed: $*"
    tail -n 30 ./*.out
    cacct -X -o JobID,State,Reason,ExitCode,Elapsed,Timelimit,ReqMem,Detail
    journalctl --no-pager --lines=100
    systemctl poweroff --force --force
}
trap 'fail "line $LINENO: $BASH_COMMAND"' ERR

eventually() {
    local deadline=$((SECONDS + 180))
    until "$@"; do
        ((SECONDS < deadline)) || fail "$*"
        sleep 0.2
    done
}
is_in() { [[ $(cacct -XNP -o State -j "$2" | tail -n 1) == "$1" ]]; }
runs() { cacct -XNP -o Reason -j "$1" | xargs; }
submit_as_ada() { su ada -c "PATH=$PATH cbatch --parsable $*"; }

# The first run saves slowly, so that it is killed unsaved unless the shutdown waits for it.
cat >slow.sh <<'END'
#!/bin/bash
((CRANE_RESTART_COUNT)) && exit
trap 'sleep 5; cat "$CRANE_JOB_STATUS"; exit 0' USR1
echo ready
sleep 3000 & wait
END

# Waits for a run of the example that has not yet been warned, and has time left.
await_example() { tail -n 1 example.out | grep -q '^run '; }

first_boot() {
    crane links /usr/local/bin
    join=$(crane init)
    printf 'KillWait: 5\nShutdownGrace: 1m\n' >>/etc/crane/config.yaml
    ccontrol reconfigure
    $join
    systemctl is-enabled --quiet cranectld craned
    systemctl is-active --quiet crane-jobs

    echo '# the example meets its time limit, a lack of memory and an eviction'
    submit_as_ada -o example.out survive.sh 300
    eventually grep -qs 'has had its memory' example.out
    until grep -q '(evicted)' example.out; do
        ccontrol update NodeName=n1 State=drain Reason=spot Evict=2s
        eventually is_in PENDING 1
        ccontrol update NodeName=n1 State=resume
        eventually await_example
    done
    # So that it is still there at the reboot, which resumes it.
    ccontrol update JobId=1 TimeLimit=30m
    ccontrol suspend 1

    echo '# a restart of craned disturbs nothing, and the jobs cannot be stopped by hand'
    submit_as_ada -o first.out --mem=64M --signal=B:USR1@1h slow.sh
    eventually grep -qs ready first.out
    systemctl restart craned
    ! systemctl stop crane-jobs 2>/dev/null || fail 'crane-jobs was stopped'
    eventually sh -c 'cinfo -o State | grep -q "alloc\|mix"'
    [[ $(runs 2) == None && $(<first.out) == ready ]]
    is_in SUSPENDED 1
}

second_boot() {
    echo '# the reboot has warned both jobs, and waited for them'
    eventually is_in COMPLETED 2
    [[ $(runs 2) == 'NodeShutdown None' ]]
    grep -q '"reason":"node_shutdown"' first.out
    eventually is_in COMPLETED 1
    cat example.out
    for reason in time_limit evicted node_shutdown; do
        grep -q "saved at .* ($reason)" example.out
    done
    [[ $(runs 1) == *OutOfMemory*Evicted*NodeShutdown* ]]
    [[ $(tail -n 1 example.out) == 'the squares up to 300 add up to 9045050' ]]

    submit_as_ada -o second.out --mem=64M --signal=B:USR1@30 slow.sh
    eventually grep -qs ready second.out
    systemctl stop cranectld
}

third_boot() {
    echo '# with the controller away, the job was still warned, and its result was kept'
    eventually is_in COMPLETED 3
    [[ $(runs 3) == 'NodeShutdown None' ]]
    grep -q '"reason":"node_shutdown"' second.out
}

echo >>boots
boot=$(wc -l <boots)
stages=(first_boot second_boot third_boot)
"${stages[boot - 1]}"
echo "boot $boot has passed"
systemctl reboot
