#!/bin/bash
# A stand-in for your own program, for trying the recipes beside it. It works until it gets USR1,
# then saves in simulation.RANK and exits.

rank=${OMPI_COMM_WORLD_RANK:-${CRANE_PROCID:-0}}
checkpoint=simulation.$rank
step=0 warned=''
[[ -s $checkpoint ]] && read -r step <"$checkpoint"

# mpirun signals a rank's whole process group, which must not cut the pause short.
work_for() (
    trap '' USR1
    sleep "$1"
)

trap 'echo "rank $rank was warned"; warned=yes' USR1
echo "rank $rank is working from step $step"
until [[ $warned ]]; do
    work_for 0.1
    ((step++))
done

# Saving takes a while, so a repeated warning would show.
work_for 1
echo "$step" >"$checkpoint.new" && mv "$checkpoint.new" "$checkpoint" &&
    echo "rank $rank saved step $step"
