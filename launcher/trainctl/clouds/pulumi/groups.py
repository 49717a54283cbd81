"""Creates and removes a run's stack. Each vendor's subclass adds the calls that need no engine."""

import re
import time
from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass

from trainctl.clouds.base import Groups, LaunchFailed
from trainctl.clouds.pulumi.first_vms import Resizable, find_first_vms
from trainctl.clouds.pulumi.stacks import Stacks
from trainctl.clouds.pulumi.state import run_stack
from trainctl.errors import UsageError
from trainctl.records.job import Job
from trainctl.records.placements import split_group_name
from trainctl.records.reasons import Reason
from trainctl.store.lock import require_locks
from trainctl.system.progress import Progress
from trainctl.system.text import plural


def placement_of(vm: str) -> int:
    """A VM has the name of its group, and then `-` or `_` and a suffix."""
    return split_group_name(re.sub(r"[-_][^-_]*$", "", vm))[1]


@dataclass(frozen=True)
class PulumiGroups(Groups, Resizable, ABC):
    stacks: Stacks

    @abstractmethod
    def _is_allocated(self, job: Job, zone: str) -> bool:
        """Raises LaunchFailed if the VMs will not come."""

    @abstractmethod
    def _seconds_between_counts(self, job: Job) -> float: ...

    def start(self, job: Job, progress: Progress, cancelled: Callable[[], bool]) -> None:
        assert job.failover
        progress.phase(f"Creating {job.vms} x {job.machine}, with {plural(len(job.placements), 'placement')}")
        progress.note(disk_note(job))
        try:
            engine = self.stacks.engine(progress)
            engine.up(run_stack(job.id), self.stacks.programs().run(job, ""), continue_on_error=True)
        except LaunchFailed as failure:  # Azure may refuse even an empty group where it has no room
            if failure.reason is not Reason.NO_CAPACITY or not self.exists(job.lanes[0]):
                raise
            progress.warn(f"{failure} The run goes on without that placement.")
        if job.after:
            return
        progress.phase("Waiting for the VMs")
        bucket = self.stacks.account.bucket
        find_first_vms(job, bucket, self, progress, cancelled, self._seconds_between_counts(job))

    def create(self, job: Job, zone: str, progress: Progress, cancelled: Callable[[], bool]) -> None:
        progress.phase(f"Creating {job.vms} x {job.machine} in {zone}")
        progress.note(disk_note(job))
        engine = self.stacks.engine(progress)
        engine.up(run_stack(job.id), self.stacks.programs().run(job, zone), continue_on_error=job.width > 1)
        progress.phase("Waiting for the VMs")
        give_up = time.monotonic() + job.capacity_wait

        def wait_for(lane: Job) -> LaunchFailed | None:
            try:
                while not cancelled() and not self._is_allocated(lane, zone):
                    require_locks()
                    if time.monotonic() > give_up:
                        return LaunchFailed(Reason.NO_CAPACITY, f"{zone} gave too few VMs within limits.capacity_wait.")
                    time.sleep(job.timings.poll)
            except LaunchFailed as failure:
                return failure
            return None

        if failures := list(filter(None, map(wait_for, job.lanes))):
            raise failures[0]

    def require_preemptible(self, job: Job, vm: str, notice: bool) -> None:
        if notice and not job.placement(placement_of(vm)).spot:
            raise UsageError("The cloud gives such a notice to spot machines only. Add --no-notice.")

    def has_stack(self, job: Job) -> bool:
        return not job.exported

    def remove_stack(self, job: Job, progress: Progress) -> None:
        if self.has_stack(job):
            self.stacks.destroy(run_stack(job.id), progress)


def disk_note(job: Job) -> str:
    assert job.image
    assert job.vm
    free = job.vm.free_disk_gb
    total = job.image.disk_gb(free)
    note = f"Each boot disk is {total} GB: {job.image.size_gb} GB for the image, and {free:g} GB free for the job."
    if job.vm.local_disks:
        note += f" The job's files are on {job.vm.local_disks.gb:,} GB of local NVMe."
    return note
