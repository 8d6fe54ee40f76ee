#!/usr/bin/env bash
# Usage: nightly.sh SOURCE DATASET [Beam's options]
set -euo pipefail
source=$1 dataset=$2
shift 2

# Runs a command up to three times, for as long as its status says "try again later".
with_retries() {
  local report=$1 status
  shift
  for attempt in 1 2 3; do
    shardwright "$@" --json > "$report" && return 0 || status=$?
    if ((status != 75 || attempt == 3)); then return "$status"; fi
    sleep "${PAUSE:-600}"
  done
}

with_retries convert.json convert "$source" "$dataset" --resize short:224 --strict "$@"
with_retries validate.json validate "$dataset" --strict "$@"
with_retries stats.json stats "$dataset" --only-split train "$@"
