#!/bin/bash
# One node's part of an MXNet job: a server, its workers, and on the first node the scheduler.
# Usage: mxnet.sh SCRIPT WORKERS
script=$1 workers=$2
running=()

# Importing MXNet's Python package serves a role, whatever the script's language. Without it, the script must.
serve=(bash -e "$script")
if python3 -c 'import importlib.util as u, sys; sys.exit(not u.find_spec("mxnet"))' 2>/dev/null; then
  serve=(python3 -c 'import mxnet')
fi
for role in server $([ "$NODE_RANK" = 0 ] && echo scheduler); do
  DMLC_ROLE=$role "${serve[@]}" &
  running[$!]=$role
done
for ((n = 0; n < workers; n++)); do
  DMLC_ROLE=worker LOCAL_RANK=$n RANK=$((NODE_RANK * workers + n)) bash -e "$script" &
  running[$!]=worker
done

# Workers leave together, and the servers after them. A script that never joined would leave the servers waiting.
patience=50
while ((${#running[@]} && patience)); do
  for pid in "${!running[@]}"; do
    if ! kill -0 "$pid" 2>/dev/null; then
      wait "$pid" || exit
      unset "running[$pid]"
    fi
  done
  [[ ${running[*]} = *worker* ]] || patience=$((patience - 1))
  sleep 0.2
done
