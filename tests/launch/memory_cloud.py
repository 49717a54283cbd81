"""A cloud whose groups exist only in memory, for the launcher's logic. No node ever runs."""

import dataclasses

from trainctl.clouds.base import Check, LaunchFailed
from trainctl.clouds.pulumi.first_vms import find_first_vms
from trainctl.records.job import BootImage
from trainctl.records.placements import Placement
from trainctl.records.reasons import Reason
from trainctl.store.bucket import Bucket
from trainctl_infra.failover.records import Count


class Account:
    label = "memory"
    is_configured = is_shared = True

    def __init__(self, folder):
        self.address = {"project": "memory"}
        self.bucket, self.state_bucket = Bucket.folder(folder / "bucket"), Bucket.folder(folder / "state")

    def sign_in(self):
        pass


class Preflight:
    def __init__(self):
        self.free = Check("quota", "ok", "plenty")

    def zones(self, spec, machine):
        return {"zone-a": "region", "zone-b": "region"}

    def fitted(self, plan, will_wait):
        return plan, []

    def before_launch(self, plan):
        return iter(())

    def before_bake(self):
        return iter(())

    def quota(self, plan, will_wait=False):
        return self.free


class Groups:
    def __init__(self, bucket):
        self.live, self.stacks, self.tried, self.extended = {}, set(), [], {}
        self.full = set()
        """These zones give no VMs."""
        self.failure = None
        self._bucket = bucket

    def start(self, job, progress, cancelled):
        self._make(job, None)
        find_first_vms(job, self._bucket, self, progress, cancelled, poll=0.05)

    def create(self, job, zone, progress, cancelled):
        self.tried.append(zone)
        self._make(job, zone)
        if any(not self.vms(lane) for lane in job.lanes):
            raise LaunchFailed(Reason.NO_CAPACITY, f"{zone} is full.")

    def _make(self, job, zone):
        self.stacks.add(job.id)
        self.live |= {lane.id: zone for lane in job.lanes}
        if self.failure:
            raise self.failure

    def resize(self, job, placement, size):
        self.live[job.id] = placement.zone if size else None
        if size:
            self.tried.append(placement.zone)

    def count(self, job, placement):
        if self.live.get(job.id) != placement.zone:
            return Count(0), None
        if placement.zone in self.full:
            return Count(0), LaunchFailed(Reason.NO_CAPACITY, f"{placement.zone} is full.")
        return Count(job.nodes, total=job.nodes), None

    def exists(self, job):
        return job.id in self.live

    def placements_by_run(self):
        return {run_id: (Placement(0, zone),) for run_id, zone in self.live.items()}

    def vms(self, job):
        has_vms = self.live.get(job.id) not in (None, *self.full)
        return [f"vm-{n}" for n in range(job.nodes)] if has_vms else []

    def extend(self, job, seconds):
        self.extended[job.id] = seconds

    def delete(self, job):
        self.live.pop(job.id, None)

    def has_stack(self, job):
        return True

    def remove_stack(self, job, progress):
        self.stacks.discard(job.id)


class Secrets(dict):
    def put(self, job, values):
        self[job.id] = values

    def delete(self, job):
        self.pop(job.id, None)


class Workspace:
    exists = False
    lacks = None

    def why_no_failover(self):
        return self.lacks

    def ensure(self, progress):
        self.exists = True

    def repair(self, progress):
        return False


class Images:
    failure = None

    def bake(self, recipe, spec, progress, cancelled):
        if self.failure:
            raise self.failure
        return BootImage("image", 60, baked=True)


class MemoryCloud:
    """It keeps GCP's catalog and policy, and replaces every part that would contact it."""

    def __init__(self, folder, descriptor):
        self.account, self.preflight = Account(folder), Preflight()
        self.capacity = self.preflight
        self.groups = Groups(self.account.bucket)
        self.secrets, self.workspace, self.images = Secrets(), Workspace(), Images()
        parts = dict(vars(self), planner=None)

        def open_cloud(workspace, address):
            return dataclasses.replace(descriptor.open(workspace, None), **parts)

        self.descriptor = dataclasses.replace(descriptor, open=open_cloud)

    def leftovers(self):
        return [*self.groups.live, *self.groups.stacks, *self.secrets]
