#!/bin/bash
# What the SSH server runs: mpirun's command, with this node's own variables. They are read from its process, so that
# no secret is written down.
# Usage: mpi-enter.sh FOLDER
node=/proc/$(cat "$1/node")
while IFS= read -r -d '' variable; do
  export "${variable?}" 2>/dev/null
done <"$node/environ"
# Nodes that share a machine must not share Open MPI's session folder, and its sockets need a short path.
session=$(mktemp -d) && export OMPI_MCA_orte_tmpdir_base=$session PRTE_MCA_prte_tmpdir_base=$session
exec bash -c "$SSH_ORIGINAL_COMMAND"
