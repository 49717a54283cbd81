"""Launches a run on the nodes that an earlier run has kept. It makes no resource, and needs no engine."""

import math
import time
from collections.abc import Iterator
from dataclasses import asdict, replace

from trainctl.errors import UsageError
from trainctl.launch.inherit import inherit
from trainctl.launch.prepare import Prepared
from trainctl.launch.provision import LaunchRequest, remember_launch, upload
from trainctl.plan.bind import bind
from trainctl.plan.build import Plan
from trainctl.records import moves
from trainctl.records.deadlines import last_moment_to_stop
from trainctl.records.job import Job
from trainctl.records.log import Handover, History
from trainctl.records.status import Status
from trainctl.records.succession import Takeover, Usage
from trainctl.runs import launches
from trainctl.runs.run import Run
from trainctl.runs.sweeps import run_of
from trainctl.spec.faults import either
from trainctl.store.lock import require_locks
from trainctl.store.run import RunStore
from trainctl.system.progress import Progress

_WITHOUT = "Launch without --on."


def require_kept(holder: Run) -> Status:
    status, run_id = holder.status(), holder.job.id
    if not status.outcome:
        raise UsageError(f"--on: {run_id} is still using its nodes. Try again after 'trainctl wait {run_id}'.")
    if not holder.job.keep_nodes:
        raise UsageError(
            f"--on: {run_id} has kept no nodes. {_WITHOUT} Add 'keep_nodes: 30m' to the spec for next time."
        )
    if not status.is_kept:
        released = status.kept.outcome if status.kept else status.outcome
        raise UsageError(
            f"--on: the nodes of {run_id} are gone. {released.message + ' ' if released else ''}{_WITHOUT}"
        )
    return status


def require_fit(holder: Run, status: Status, prepared: Prepared) -> None:
    plan, job = prepared.plan, holder.job
    if plan.spec.sweep:
        raise UsageError(f"--on is for one run, and this spec is a sweep. {_WITHOUT}")
    if holder.store.bucket.url != prepared.cloud.bucket.url:
        raise UsageError(f"--on: the nodes of {job.id} are on {holder.cloud.label}. Add '--cloud {job.cloud}'.")
    if job.exported:
        raise UsageError(f"--on: your own Terraform or Pulumi holds the nodes of {job.id}. {_WITHOUT}")
    if job.agent != plan.agent:
        raise UsageError(f"--on: the nodes of {job.id} run another version of trainctl. {_WITHOUT}")
    if changed := list(_differences(job.at(status.placement or job.placement(0)), status, plan)):
        advice = f"{_WITHOUT} 'trainctl destroy {job.id}' removes the kept ones."
        if "boot_image" in changed:
            advice += " To add a package on these nodes, install it in 'setup'."
        raise UsageError(f"--on: the spec needs other machines than {job.id} has: see {either(changed)}. {advice}")


def _differences(job: Job, status: Status, plan: Plan) -> Iterator[str]:
    """Yields the fields of the spec that the nodes do not satisfy."""
    wanted, given = plan.spec.resources, job.given["resources"]
    if wanted.nodes != job.nodes:
        yield "resources.nodes"
    gpu_type = job.vm.gpu_type if job.vm else None
    same = [one for one in plan.alternatives if (one.machine.type, one.machine.gpu_count) == (job.machine, job.gpus)]
    same = [one for one in same if not job.vm or (one.machine.gpus and one.machine.gpus.type) == gpu_type]
    if not same:
        yield "resources.gpus" if wanted.gpus or job.gpus else "resources.machine"
    if not (job.vm and same and (recipe := same[0].recipe)):
        return
    for name in ("spot", "reservation", "flex_start", "fabric", "disk_type"):
        if getattr(wanted, name) != given[name]:
            yield f"resources.{name}"
    if wanted.disk > (job.vm.local_disks.gb if job.vm.local_disks else job.vm.free_disk_gb):
        yield "resources.disk"
    if (
        status.placement
        and status.placement.zone not in ("", *(one.zone for one in plan.placements))
        and plan.spec.zones
    ):
        yield "zones"
    if bool(plan.spec.failover.finish_by) != bool(job.failover and job.failover.finish_by):
        yield "failover.finish_by"
    stored = {name: tuple(value) if isinstance(value, list) else value for name, value in job.vm.recipe.items()}
    if asdict(recipe) | {"fabric": None} != stored | {"fabric": None}:  # the launch may have ruled the fabric out
        yield "boot_image"


def take_over(request: LaunchRequest, holder: Run, progress: Progress) -> Run:
    """The handover comes last. Until it is recorded the nodes go on time, whatever becomes of this process."""
    cloud = request.prepared.cloud
    new_id = remember_launch(request.prepared)
    with holder.lock().held(lambda: progress.phase("Waiting for another trainctl that is working on these nodes")):
        try:
            upload(request, progress)
            status = require_kept(holder)
            job = _job(request, new_id, status)
        except BaseException:
            launches.forget(new_id)
            raise
        progress.phase(f"Launching {job.id} on the nodes of {holder.job.id}")
        run = run_of(cloud, RunStore.of(cloud.bucket, job), job)
        run.store.put_job(job)
        if request.source:
            inherit(request.source, run, progress)
        require_locks()
        if job.secrets:
            cloud.secrets.put(job.as_group, request.secret_values)
        cloud.groups.extend(job.as_group, 0)
        run.store.put_lease(max(status.kept_until or 0, time.time() + job.timings.lease))
        assert job.on
        entry = Handover(job.created, job.id, job.on.used)

        def hand_over(history: History) -> Handover | None:
            return None if history.is_closed else entry

        if holder.open_log.decide(hand_over).handover != entry:
            _withdraw(run, holder)
    return run


def _withdraw(run: Run, holder: Run) -> None:
    if run.job.secrets and not holder.open_log.history.handover:  # the nodes may have deleted the secret too early
        run.cloud.secrets.delete(run.job.as_group)
    run.store.bucket.delete_folder(run.store.keys.root)
    launches.forget(run.job.id)
    raise UsageError(f"--on: the nodes of {holder.job.id} were given up during the launch. {_WITHOUT}")


def _job(request: LaunchRequest, new_id: str, status: Status) -> Job:
    """The new run has its own commands and limits, and the machines and placements of the earlier one."""
    details = replace(request.details(new_id), self_delete=status.job.self_delete)
    earlier, now = status.job, details.now
    plan = replace(request.prepared.plan, moves=bool(earlier.failover))
    job, group = bind(plan, details), earlier.as_group
    used = moves.usage(group, status.move, now, has_trained_since=True) if status.move else Usage()
    flex_start_ends = earlier.on.flex_start_ends if earlier.on else None
    if earlier.flex_start and math.isfinite(last := last_moment_to_stop(earlier, status.history)):
        flex_start_ends = last + earlier.timings.last_save
    failover = None
    if job.failover and earlier.failover:
        placements, kinds = earlier.failover.placements, earlier.failover.kinds
        failover = replace(job.failover, placements=placements, kinds=kinds, launched=group.created)
    return replace(
        job,
        **{name: getattr(earlier, name) for name in ("zones", "machine", "spot", "hourly_usd", "image", "vm")},
        deadline=now + plan.limit[0],
        failover=failover,
        flex_start=None,
        on=Takeover(earlier.id, group.id, group.created, used, group.secrets, flex_start_ends),
    )
