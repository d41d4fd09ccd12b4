#!/usr/bin/env bash
# Reads shuffled batches from a batchfs mount as tar streams, and lists each one.
set -euo pipefail

control=${1:?usage: read-batches.sh MOUNTPOINT [BATCHES]}/.batchfs
batches=${2:-3}

# The manifest and its stream share one descriptor, which serves any number of batches.
exec 3<>"$control/ctl"

for ((batch = 1; batch <= batches; batch++)); do
    echo "batch $batch"
    shuf --zero-terminated --head-count=128 "$control/list0" >&3
    # The stream starts in the middle of the descriptor, where GNU tar 1.35 cannot seek.
    tar --no-seek --list --verbose --file=- <&3
done
