# Makes a bash script record its signals as recorder.c does.
#
#     source traps.sh LOG
#     sleep 600 & idle
#
# idle appends READY to LOG, and returns once the script has no children. TERM makes it exit with 0.
log=$1
note() { echo "$1 ${EPOCHREALTIME/[.,]/}" >>"$log"; }
for signal in HUP USR1 USR2 URG XCPU RTMIN+1; do
    trap "note $signal" "$signal"
done
trap 'note TERM; exit 0' TERM
idle() {
    note READY
    until wait; do :; done
}
