#!/bin/bash
# One submission that outlasts its time limit, a lack of memory, an eviction and a reboot of its node.
# It adds up squares, saves whenever it is warned, and leaves the rest to Crane.
#
#     cbatch --follow survive.sh    # ends with "the squares up to 200 add up to 2686700"
#     ccontrol update NodeName=n1 State=drain Reason=spot Evict=2s    # meanwhile, or reboot the node
#     crane why JOB                 # lists every run, with its size and its end
#
# Too little time and too little memory, on purpose. Memory is enforced only where Crane runs as root.
#CBATCH --job-name=survive --time=5s --mem=64M
#CBATCH --signal=B:USR1@2 --mem-signal=B:USR1
#CBATCH --requeue-on=timeout,oom,exit:75 --grow=mem=2,time=1.5

# A shell runs a trap between commands. These are all short, so no `& wait` is needed.
reason=''
trap 'reason=$(grep -o "reason.:.[a-z_]*" "$CRANE_JOB_STATUS" | cut -c 10-)' USR1

last=${1:-200}
checkpoint=survive-$CRANE_JOB_ID.checkpoint
number=0 sum=0
if [[ -s $checkpoint ]]; then
    read -r number sum <"$checkpoint"
fi
echo "run $CRANE_RESTART_COUNT starts from $number, with $CRANE_TIMELIMIT and ${SLURM_MEM_PER_NODE}M"

# Stands in for real work. One item needs 96M, too suddenly for any warning to help.
work_on() {
    if (($1 == 40)); then
        dd if=/dev/zero of=/dev/null bs=96M count=1 status=none || return
        echo "item $1 has had its memory"
    fi
    sleep 0.1
}

while ((number < last)); do
    if [[ $reason ]]; then
        # The data is synced before it is renamed, so a checkpoint is whole even after a reboot.
        echo "$number $sum" >"$checkpoint.new" && sync "$checkpoint.new" &&
            mv "$checkpoint.new" "$checkpoint" || exit 1
        echo "saved at $number ($reason)"
        exit 75
    fi
    work_on $((number + 1)) || exit 1
    ((number++, sum += number * number))
done

echo "the squares up to $last add up to $sum"
rm -f "$checkpoint"
