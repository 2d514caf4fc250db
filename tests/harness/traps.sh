# shellcheck shell=bash
# Makes a bash script record its signals as recorder.c does.
#
#     source traps.sh LOG
#     idle
#
# idle appends READY to LOG, and never returns. TERM makes the script exit with 0.
log=$1
note() { echo "$1 ${EPOCHREALTIME/[.,]/}" >>"$log"; }
for signal in HUP USR1 USR2 URG XCPU RTMIN+1; do
    # shellcheck disable=SC2064 # Each trap is to name its own signal.
    trap "note $signal" "$signal"
done
trap 'note TERM; exit 0' TERM
idle() {
    note READY
    # Bash loses signals that reach `wait` together.
    while :; do sleep 0.05; done
}
