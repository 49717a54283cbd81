#!/bin/bash
# One rank. It prints into its own node's log, and leaves its exit code for that node: the agents end a failed job.
here=$TRAINCTL_MPI_DIR
node=/proc/$(cat "$here/node")
local_rank=${OMPI_COMM_WORLD_LOCAL_RANK:-$MPI_LOCALRANKID}
export RANK=${OMPI_COMM_WORLD_RANK:-$PMI_RANK} MPIR_CVAR_CH3_INTERFACE_HOSTNAME=$TRAINCTL_NODE_IP
echo "$PPID" >"$here/new.$local_rank" && mv "$here/new.$local_rank" "$here/daemon"
trap "" USR1 # how MPICH says that another rank has gone
exec >>"$node/fd/1" 2>&1
cd -P "$node/cwd" && LOCAL_RANK=$local_rank bash -e "$here/run.sh"
echo $? >"$here/new.$local_rank" && mv "$here/new.$local_rank" "$here/exit.$local_rank"
