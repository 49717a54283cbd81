#!/bin/bash
# What the SSH server runs: mpirun's command, with this node's own variables. They are read from its process, so that
# no secret is written down.
# Usage: mpi-enter.sh FOLDER
node=/proc/$(cat "$1/node")
while IFS= read -r -d '' variable; do
  export "${variable?}" 2>/dev/null
done <"$node/environ"
if [ "$TRAINCTL_CLOUD" = local ]; then # Open MPI names its files by the host, which these nodes share
  export OMPI_MCA_{orte_tmpdir_base,btl_vader_backing_directory,btl_sm_backing_directory}="$1" PRTE_MCA_prte_tmpdir_base=$1
fi
exec bash -c "$SSH_ORIGINAL_COMMAND"
