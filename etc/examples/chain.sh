#!/bin/bash
# Counts the primes up to a number, in as many five-second runs as that takes. The script never
# requeues itself: it says how a run ended, and --requeue-on does the rest.
#
#     cbatch --follow chain.sh     # ends with "there are 9592 primes up to 100000"
#     cacct -X                     # lists every run
#
#CBATCH --job-name=chain
#CBATCH --time=5s
#CBATCH --signal=B:USR1@2
# 75 is this script's way to say "there is more to do". A run that reaches its limit before it can
# say so is requeued too, and loses only the batch that it was working on.
#CBATCH --requeue-on=timeout,exit:75
# A chain that makes no progress is held, instead of running for ever.
#CBATCH --max-requeues=50

# A shell runs a trap between commands. These are all short, so no `& wait` is needed.
warned=''
trap 'warned=yes' USR1

target=${1:-100000}
# The job keeps its id from run to run, and its output is appended to.
checkpoint=chain-$CRANE_JOB_ID.checkpoint

number=1 found=0
if [[ -s $checkpoint ]]; then
    read -r number found <"$checkpoint"
fi
echo "run $CRANE_RESTART_COUNT starts from $number"

count_a_batch() {
    local last=$((number + 2000)) divisor
    while ((number < last && number < target)); do
        ((number++))
        # No `continue` or `break`: bash skips a trap that falls due during either.
        for ((divisor = 2; divisor * divisor <= number && number % divisor; divisor++)); do :; done
        ((found += divisor * divisor > number))
    done
}

while ((number < target)); do
    count_a_batch
    # Renaming last means that a checkpoint is never half written.
    echo "$number $found" >"$checkpoint.new" && mv "$checkpoint.new" "$checkpoint" || exit 1
    if [[ $warned ]] && ((number < target)); then
        exit 75
    fi
done

echo "there are $found primes up to $target"
rm -f "$checkpoint"
