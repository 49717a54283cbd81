"""How the job's script is started on one node. Pure."""

from collections.abc import Callable
from pathlib import Path

from trainctl.records.job import Job
from trainctl.records.log import Start


def shell(script: Path) -> list[str]:
    return ["bash", "-e", str(script)]


def torchrun(script: Path) -> list[str]:
    # Through bash, so that a missing torchrun is an exit code and a line in the log like any other.
    return ["bash", "-c", 'exec torchrun --no-python "$@"', "trainctl", *shell(script)]


LAUNCHERS: dict[str, Callable[[Path], list[str]]] = {"shell": shell, "torchrun": torchrun}


def cluster_variables(job: Job, start: Start, rank: int, hostfile: Path) -> dict[str, str]:
    """With torchrun's own PET_ variables, a bare `torchrun train.py` joins a static rendezvous."""
    master, port = start.members[0].address, str(start.port)
    return {
        "NODE_RANK": str(rank),
        "MASTER_ADDR": master,
        "MASTER_PORT": port,
        "PET_NNODES": str(job.nodes),
        "PET_NODE_RANK": str(rank),
        "PET_NPROC_PER_NODE": str(job.processes),
        "PET_MASTER_ADDR": master,
        "PET_MASTER_PORT": port,
        "TRAINCTL_NODE_IPS": " ".join(member.address for member in start.members),
        "TRAINCTL_HOSTFILE": str(hostfile),
        "TRAINCTL_ATTEMPT": str(start.attempt),
    }


def hostfile_text(job: Job, start: Start) -> str:
    return "".join(f"{member.address} slots={job.processes}\n" for member in start.members)
