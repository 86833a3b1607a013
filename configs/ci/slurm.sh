#!/usr/bin/env bash
# Runs four shards as a job array, waits, and exits with the merged verdict.
set -euo pipefail

# A folder of its own keeps an earlier run's shard from standing in for one that is lost.
folder=$(mktemp -d shards.XXXXXX)
sbatch --wait --array=1-4 --gpus=1 --output="$folder/%a.log" --wrap \
  "halfcheck gate.json --shard \$SLURM_ARRAY_TASK_ID/4 --json $folder/\$SLURM_ARRAY_TASK_ID.json" ||
  echo "a shard did not pass" >&2
halfcheck merge "$folder"/*.json --baseline baseline.json --html report.html
