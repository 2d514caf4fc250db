#!/bin/bash
# Counts primes for as long as it is allowed to. Two seconds before its limit it is warned, saves
# its progress, and exits. Submit it again and it carries on from there.
#
#CBATCH --job-name=primes
#CBATCH --time=5s
#CBATCH --signal=B:USR1@2

checkpoint=${1:-primes.checkpoint}

count_primes() {
    local number=1 found=0 warned='' divisor shown=$SECONDS
    trap 'warned=yes' USR1
    if [[ -s $checkpoint ]]; then
        read -r number found <"$checkpoint"
        echo "carrying on from $number"
    fi

    until [[ $warned ]]; do
        ((number++))
        # No `continue` or `break`: bash skips a trap that falls due during either.
        for ((divisor = 2; divisor * divisor <= number && number % divisor; divisor++)); do :; done
        ((found += divisor * divisor > number))
        if ((SECONDS > shown)); then
            shown=$SECONDS
            echo "$found primes up to $number"
        fi
    done

    # Renaming last means that a checkpoint is never half written.
    echo "$number $found" >"$checkpoint.new" && mv "$checkpoint.new" "$checkpoint" &&
        echo "saved $found primes up to $number in $checkpoint"
}

# A shell runs a trap only between commands, so the work goes in the background. The trap cuts
# `wait` short, hence the loop.
trap 'echo "warned that the time limit is near"; kill -USR1 "$worker"' USR1
echo "job $CRANE_JOB_ID has a time limit of $CRANE_TIMELIMIT"
count_primes &
worker=$!
while kill -0 "$worker" 2>/dev/null; do
    wait "$worker"
done
wait "$worker"
