#!/bin/sh
# Runs each fuzzer, or those that are named, until it has had SECONDS of CPU time or finds something.
# Corpora, logs and findings stay in FOLDER, so that a later call goes on from there.
#     fuzz.sh BUILD FOLDER SECONDS [TARGET]...
set -eu
programs=$1/tests/fuzz folder=$2 seconds=$3 seeds=$(dirname "$0")/seeds
shift 3
[ $# -gt 0 ] || set -- $(ls "$seeds")
failed=0
for target; do
    mkdir -p "$folder/$target"
    more=
    [ "$target" != run ] || more="$seeds/model $seeds/net"
    status=0
    # The kernel ends a process at its soft limit of CPU time, with SIGXCPU.
    (ulimit -c 0 && ulimit -S -t "$seconds" && "$programs/fuzz_$target" -artifact_prefix="$folder/$target-" \
        -timeout=120 "$folder/$target" "$seeds/$target" $more; exit $?) >"$folder/$target.log" 2>&1 || status=$?
    if [ "$status" -gt 128 ] && [ "$(kill -l "$status")" = XCPU ]; then
        echo "$target: nothing found in $seconds seconds"
    else
        echo "$target: FAILED; see $folder/$target.log"
        failed=1
    fi
done
exit $failed
