"""Starts and stops local groups. Each is run by a supervisor process that outlives the launcher."""

import contextlib
import json
import os
import re
import subprocess
import sys
import time
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

from trainctl.clouds.base import Account, LaunchFailed, SshRoute
from trainctl.clouds.local import source
from trainctl.clouds.local.group import MARKER, Group, vm_numbers
from trainctl.clouds.local.machines import search_path, visible_gpus
from trainctl.failover.tick import begin
from trainctl.records.job import Job
from trainctl.records.placements import Placement
from trainctl.records.reasons import Reason
from trainctl.store.bucket import in_parallel
from trainctl.store.lock import require_locks
from trainctl.store.run import RunStore
from trainctl.system.home import home
from trainctl.system.progress import Progress
from trainctl.system.text import plural

_SUPERVISOR = """
import gc, sys
sys.path[0] = sys.argv[1]
gc.disable()  # imports make many objects and no garbage
from trainctl.clouds.local.supervisor import main
gc.freeze()
gc.enable()
main(*sys.argv[2:])
"""
_OF_ANOTHER_JOB = re.compile(r"PET_\w+|(LOCAL_|GROUP_|NODE_)?RANK|(LOCAL_)?WORLD_SIZE|MASTER_(ADDR|PORT)")


@dataclass(frozen=True)
class LocalGroups:
    account: Account

    def create(self, job: Job, zone: str, progress: Progress, cancelled: Callable[[], bool]) -> None:
        raise AssertionError("Every new local run has placements.")

    def start(self, job: Job, progress: Progress, cancelled: Callable[[], bool]) -> None:
        if not job.after:
            progress.phase(f"Starting {plural(job.vms, 'local node')}")
        in_parallel(lambda lane: self._start_supervisor(lane, _environment(job)), job.lanes)

    def _start_supervisor(self, job: Job, env: dict[str, str]) -> None:
        require_locks()
        group, bucket = _group(job), self.account.bucket
        if not job.after:
            begin(RunStore(bucket, job.id), job)
        group.folder.mkdir(parents=True, mode=0o700, exist_ok=True)
        arguments = [source.unpacked(bucket, job.agent), group.folder, bucket.url, job.id, json.dumps(visible_gpus())]
        log = group.folder / "supervisor.log"
        with log.open("wb") as output:
            supervisor = subprocess.run(
                [sys.executable, "-c", _SUPERVISOR, *map(str, arguments)],
                cwd="/",
                env=env | {MARKER: str(group.folder)},
                stdin=subprocess.DEVNULL,
                stdout=output,
                stderr=output,
                start_new_session=True,
            )
        if supervisor.returncode:
            raise LaunchFailed(Reason.BOOT_FAILED, f"The local supervisor did not start: {log.read_text()[-1000:]}")

    def exists(self, job: Job) -> bool:
        return _group(job).is_alive()

    def placements_by_run(self) -> dict[str, tuple[Placement, ...]]:
        return {folder.name: (Placement(0, "local"),) for folder in (home() / "local").glob("*")}

    def vms(self, job: Job) -> list[str]:
        if not self.exists(job) or _group(job).waiting.exists():
            return []
        return [f"node-{number}" for number in vm_numbers(job)]

    def require_preemptible(self, job: Job, vm: str, notice: bool) -> None:
        """Any local node can be given a notice."""

    def preempt(self, job: Job, vm: str, notice: bool) -> None:
        group = _group(job)
        with contextlib.suppress(FileNotFoundError):  # the run has just ended
            (group.notice(vm) if notice else group.eviction(vm)).touch()
        give_up = time.monotonic() + job.timings.lost_after
        while group.eviction(vm).exists() and time.monotonic() < give_up:
            time.sleep(job.timings.poll)

    def extend(self, job: Job, seconds: float) -> None:
        """The supervisor reads extensions from the run's log."""

    def delete(self, job: Job) -> None:
        require_locks()
        _group(job).delete()

    def has_stack(self, job: Job) -> bool:
        return False

    def remove_stack(self, job: Job, progress: Progress) -> None:
        pass


class LocalSecrets:
    def put(self, job: Job, values: str) -> None:
        _group(job).folder.mkdir(parents=True, mode=0o700, exist_ok=True)
        _group(job).secret.touch(mode=0o600)
        _group(job).secret.write_text(values)

    def delete(self, job: Job) -> None:
        _group(job).secret.unlink(missing_ok=True)


class LocalSsh:
    def login_script(self, job: Job, vm: str) -> Path:
        return _group(job).folder / vm / "door.sh"  # live runs of earlier releases use this name too

    def route(self, job: Job, vm: str, address: str, origin: str | None) -> contextlib.AbstractContextManager[SshRoute]:
        return contextlib.nullcontext(SshRoute(address))


def _group(job: Job) -> Group:
    return Group(home() / "local" / job.id)


def _environment(job: Job) -> dict[str, str]:
    """Returns the caller's variables, with defaults that suit several nodes on one machine."""
    env = {
        "GLOO_SOCKET_IFNAME": "lo0" if sys.platform == "darwin" else "lo",  # the host's name may not resolve
        "OMP_NUM_THREADS": str(max(1, (os.cpu_count() or 1) // (job.vms * job.processes))),
        **{name: value for name, value in os.environ.items() if not _OF_ANOTHER_JOB.fullmatch(name)},
    }
    return {name: value for name, value in env.items() if name not in job.secrets} | {"PATH": search_path()}
