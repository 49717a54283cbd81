"""A background process that starts and replaces the nodes of one local run or lane, where its watchdog says."""

import contextlib
import ctypes
import json
import math
import os
import subprocess
import sys
import time
from pathlib import Path

import psutil

from trainctl.clouds.local.group import Group, vm_numbers
from trainctl.clouds.local.watchdog import Watchdog
from trainctl.errors import CloudError
from trainctl.records import keys
from trainctl.records.job import Job
from trainctl.records.nodes import BootFailure, NodeWarning
from trainctl.records.placements import Placement
from trainctl.store.bucket import Bucket
from trainctl.store.run import RunStore
from trainctl.system import containers, folders, mounts, processes
from trainctl_infra.failover.records import NOWHERE, Count

VM_MARKER = "TRAINCTL_VM"
MAX_CRASHES = 3
AFTER_GRACE = 5
"""A notice lasts this much longer than the grace, which makes 30 s, as on Azure."""
PR_SET_CHILD_SUBREAPER = 36
SOURCE = Path(__file__).parents[3]
"""The agents run from the same copy of trainctl as this process."""

_AGENT = """
import gc, json, pathlib, sys
sys.path[0] = sys.argv[1]
gc.disable()  # imports make many objects and no garbage
from trainctl.agent.main import connect
gc.freeze()
gc.enable()
connect(json.loads(sys.argv[2]), pathlib.Path.cwd()).run()
"""


class Vm:
    def __init__(self, job: Job, group: Group, bucket: Bucket, index: int, gpus: list[str]) -> None:
        self.name = f"node-{index}"
        self.crashes = 0
        """How many of its agents in a row have crashed. One that is preempted begins the count anew."""
        self._notice, self._eviction = group.notice(self.name), group.eviction(self.name)
        self._notice_seconds = job.timings.grace + AFTER_GRACE
        self._gone_at = math.inf
        self._disk = group.folder / self.name
        self._log = group.folder / f"{self.name}.log"
        self._env = os.environ | {VM_MARKER: str(self._disk), "CUDA_VISIBLE_DEVICES": ",".join(gpus)}
        self._config = {
            "cloud": "local",
            "bucket": bucket.url,
            "run": job.id,
            "vm": self.name,
            "delete_request": str(group.delete_request),
            "notice": str(self._notice),
            "secret": str(group.secret),
            "patience": job.timings.boot_patience,
        }
        self.agent: subprocess.Popen[bytes] | None = None
        self.placement = NOWHERE

    def boot(self, placement: int) -> None:
        """As in a cloud, a replacement has the same name and an empty disk."""
        self._disk.mkdir(exist_ok=True)
        config = json.dumps(self._config | {"placement": placement})
        with self._log.open("ab") as log:
            command = [sys.executable, "-c", _AGENT, str(SOURCE), config]
            self.agent = subprocess.Popen(command, cwd=self._disk, env=self._env, stdout=log, stderr=log)
        self.placement = placement

    def take_away_unless_in(self, placement: int) -> None:
        """It also goes if a drill has asked for that."""
        if self.agent is None:
            return
        if self.placement != placement:
            self._notice.touch()
        if self._notice.exists() and self._gone_at == math.inf:
            self._gone_at = time.monotonic() + self._notice_seconds
            self.agent.terminate()
        if self._eviction.exists() or time.monotonic() > self._gone_at:
            self.agent.kill()
            self.agent.wait()

    def remove(self, exit_code: int) -> None:
        self.crashes = self.crashes + 1 if exit_code > 0 else 0
        processes.kill_marked(VM_MARKER, str(self._disk))
        containers.remove(self._disk)
        mounts.unmount_below(self._disk)
        folders.remove(self._disk)
        self.agent, self.placement, self._gone_at = None, NOWHERE, math.inf
        for request in (self._notice, self._eviction):
            request.unlink(missing_ok=True)

    def last_log_line(self) -> str:
        return self._log.read_text(errors="replace").strip().rpartition("\n")[2]


def supervise(job: Job, run: RunStore, group: Group, gpus: list[str]) -> None:
    vms = [Vm(job, group, run.bucket, n, gpus[n * job.gpus : (n + 1) * job.gpus]) for n in vm_numbers(job)]

    def count(placement: Placement) -> Count:
        up = sum(vm.placement == placement.number for vm in vms)
        return Count(up, total=sum(vm.agent is not None for vm in vms))

    watchdog = Watchdog(job, run, count)
    while group.folder.exists() and not group.delete_request.exists():
        has_changed = False
        for vm in vms:
            vm.take_away_unless_in(watchdog.filled)
            if not vm.agent or (exit_code := vm.agent.poll()) is None or group.delete_request.exists():
                continue
            if vm.crashes >= MAX_CRASHES:
                run.put_boot_failure(BootFailure(vm.name, time.time(), vm.last_log_line()))
                return
            if exit_code > 0:
                _warn_of_crash(run, vm)
            vm.remove(exit_code)
            has_changed = True
        watchdog.tick(at_once=has_changed)  # a drill closes the zone before it takes the VMs
        if watchdog.has_ended:
            return
        if watchdog.has_capacity and watchdog.filled != NOWHERE and (missing := [vm for vm in vms if not vm.agent]):
            group.waiting.unlink(missing_ok=True)
            for vm in missing:
                vm.boot(watchdog.filled)
            watchdog.tick(at_once=True)
        if has_changed and not any(vm.agent for vm in vms):
            group.waiting.touch()
        _reap_orphans({vm.agent.pid for vm in vms if vm.agent})
        time.sleep(job.timings.poll)


def _warn_of_crash(run: RunStore, vm: Vm) -> None:
    text = f"The agent failed on {vm.name}, so the node was replaced: {vm.last_log_line()}"
    with contextlib.suppress(CloudError):
        RunStore(run.bucket, keys.launch_of(run.keys.id)).put_warning(
            f"agent-{vm.name}", NodeWarning(time.time(), text)
        )


def _reap_orphans(agents: set[int]) -> None:
    with contextlib.suppress(ChildProcessError):
        while sys.platform == "linux" and (dead := os.waitid(os.P_ALL, 0, os.WEXITED | os.WNOHANG | os.WNOWAIT)):
            if dead.si_pid in agents:  # its exit code is for `Popen` to collect
                return
            os.waitpid(dead.si_pid, 0)


def main(folder: str, bucket: str, run_id: str, gpus: str) -> None:
    if os.fork():  # the launcher waits for the parent, and so leaves no zombie and no child to be killed with it
        os._exit(0)
    if sys.platform == "linux":  # inherit orphans, so that even one with an emptied environment can be found
        ctypes.CDLL(None).prctl(PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0)
    group, run = Group(Path(folder)), RunStore(Bucket.folder(Path(bucket)), run_id)
    try:
        if launched := RunStore(run.bucket, keys.launch_of(run_id)).job():
            supervise(next(lane for lane in launched.lanes if lane.id == run_id), run, group, json.loads(gpus))
    finally:
        processes.kill_all(lambda: psutil.Process().children(recursive=True))
        group.delete()
