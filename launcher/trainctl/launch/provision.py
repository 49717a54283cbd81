"""Records a run that has passed its checks, and creates its nodes."""

import contextlib
import dataclasses
import io
import secrets
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import IO

from trainctl.cleanup import teardown
from trainctl.cleanup.damage import Damage
from trainctl.clouds.base import Cloud, LaunchFailed
from trainctl.errors import CloudError, UsageError
from trainctl.failover.followers import hold
from trainctl.launch import team_quota
from trainctl.launch.account import prepare_account
from trainctl.launch.chain import Predecessor
from trainctl.launch.inherit import ResumeSource, inherit
from trainctl.launch.inputs import ResolvedInput, send_input
from trainctl.launch.prepare import Prepared
from trainctl.packaging.agent_zip import agent_zip
from trainctl.plan.bind import SUFFIX_ALPHABET, SUFFIX_LENGTH, LaunchDetails, bind, run_id
from trainctl.plan.build import Plan
from trainctl.records import keys
from trainctl.records.job import BootImage
from trainctl.records.log import Outcome
from trainctl.records.nodes import NodeWarning
from trainctl.records.reasons import Reason
from trainctl.runs import launches
from trainctl.runs.run import Run
from trainctl.runs.sweeps import run_of
from trainctl.store.bucket import in_parallel
from trainctl.store.lock import require_locks
from trainctl.store.run import RunStore
from trainctl.system.home import owner
from trainctl.system.progress import Progress


@dataclass(frozen=True)
class LaunchRequest:
    prepared: Prepared
    archive: IO[bytes]
    secret_values: str
    inputs: Sequence[ResolvedInput]
    source: ResumeSource | None
    """The run begins with its checkpoint, or with its trials."""
    queue: bool
    """Whether to wait for the team's GPUs, and then for the cloud's."""
    wait: Predecessor | None = None

    def details(self, new_id: str) -> LaunchDetails:
        """Describes a launch that begins now."""
        return LaunchDetails(
            id=new_id,
            owner=owner(),
            now=time.time(),
            self_delete=self.prepared.cloud.self_delete,
            timings=self.prepared.cloud.timings,
            resumed_from=self.source.run.job.id if self.source else None,
            git=self.prepared.git,
            inputs=tuple(resolved.input for resolved in self.inputs),
        )


def remember_launch(prepared: Prepared) -> str:
    """Returns the id of a new run."""
    name, cloud = prepared.plan.name, prepared.cloud
    new_id = run_id(name, "".join(secrets.choice(SUFFIX_ALPHABET) for _ in range(SUFFIX_LENGTH)))
    folders = (str(Path.cwd()), str(prepared.folder))
    launches.remember(launches.LaunchRecord(new_id, name, time.time(), cloud.name, cloud.account.address, folders))
    return new_id


def provision(request: LaunchRequest, progress: Progress) -> Run:
    """Returns when the run needs its launcher no more: it has its VMs, waits for them, or has ended and is removed."""
    prepared, source, queue = request.prepared, request.source, request.queue
    plan, cloud = prepared.plan, prepared.cloud
    new_id, after = remember_launch(prepared), request.wait.run.job.id if request.wait else None
    with contextlib.ExitStack() as locked:
        try:
            rationed = team_quota.quota_for(plan) is not None
            plan, warnings = prepare_account(plan, cloud, progress, queue or bool(after))
            if after and not plan.moves:
                raise UsageError(f"--after needs a watchdog that may start VMs. {cloud.workspace.why_no_failover()}")
            if not queue:
                team_quota.check_room(plan, cloud, after)
            upload(request, progress)
            images, failure = {}, None
            try:
                images = _boot_images(plan, cloud, progress, lambda: _is_withdrawn(new_id))
            except LaunchFailed as error:
                failure = error
            begun = dataclasses.replace(request.details(new_id), images=images, queue=queue)
            if request.wait:
                begun = dataclasses.replace(begun, queue=True, after=after, latest_start=request.wait.latest_end)
            job = dataclasses.replace(bind(plan, begun), queued=rationed and not failure)
            run = run_of(cloud, RunStore(cloud.bucket, job.id), job)
            run.launch_warnings = warnings
            locked.enter_context(run.lock().held(lambda: None))
            run.store.put_job(job)
        except BaseException:
            launches.forget(new_id)
            raise
        try:
            if failure:
                raise failure
            if job.queued:
                team_quota.admit(plan, run, queue, progress, lambda: _lease(run, time.time() + job.timings.lease))
                run.job = job = bind(plan, dataclasses.replace(begun, now=time.time()))
                require_locks()
                run.store.put_job(job)
            progress.phase(f"Launching {job.id}")
            for number, warning in enumerate(warnings):
                run.store.put_warning(f"placements-{number}", NodeWarning(time.time(), warning))
            upload(request, progress)  # a purge of another run may have taken the same code away
            if source:
                _lease(run, job.deadline)  # copying may take long, and nothing bills yet
                inherit(source, run, progress)
            require_locks()
            if job.secrets:
                in_parallel(lambda lane: cloud.secrets.put(lane, request.secret_values), job.lanes)
            _create(run, progress)
        except team_quota.NoRoom:
            require_locks()
            run.store.bucket.delete_folder(run.store.keys.root)
            launches.forget(new_id)
            raise
        except BaseException as error:
            require_locks()  # a run that has been taken over is its new holder's to remove
            _give_up(run, error, progress)
            if not isinstance(error, LaunchFailed) or not run.store.history.outcome:
                raise
    return run


def _boot_images(plan: Plan, cloud: Cloud, progress: Progress, cancelled: Callable[[], bool]) -> dict[str, BootImage]:
    if not (images := cloud.images):
        return {}
    if not plan.spec.boot_image.bake:
        return {recipe.digest: images.base(recipe.base) for recipe in plan.recipes}
    return {recipe.digest: images.bake(recipe, plan.spec, progress, cancelled) for recipe in plan.recipes}


def _is_withdrawn(run_id: str) -> bool:
    """`destroy` withdraws the launch and then looks for the job, so one of us sees the other."""
    remembered = launches.recall(run_id)
    return bool(remembered and remembered.withdrawn)


def upload(request: LaunchRequest, progress: Progress) -> None:
    plan, bucket, archive = request.prepared.plan, request.prepared.cloud.bucket, request.archive
    for resolved in request.inputs:
        send_input(resolved, bucket, progress)
    uploads = (("code", keys.code(plan.code), archive), ("agent", keys.agent(plan.agent), io.BytesIO(agent_zip())))
    for what, key, file in uploads:
        if not bucket.exists(key):
            size = file.seek(0, io.SEEK_END)
            file.seek(0)
            with progress.transfer(f"Uploading the {what}", size) as advance:
                bucket.upload(key, file, size, advance)


def _lease(run: Run, until: float) -> None:
    require_locks()
    in_parallel(lambda lane: lane.store.put_lease(until), run.lanes)


def _create(run: Run, progress: Progress) -> None:
    job = run.job
    if _is_withdrawn(job.id):
        raise LaunchFailed(Reason.DESTROYED, "It was destroyed while it was being launched.")
    if job.failover:
        _create_with_placements(run, progress)
    else:
        _create_in_first_zone_with_room(run, progress)
    _check_watchdogs(run, progress)


def _check_watchdogs(run: Run, progress: Progress) -> None:
    """A run that has ended may have lost its watchdog already."""
    if not (watchdogs := run.cloud.watchdogs) or run.store.replay().ending:
        return
    checks = in_parallel(lambda lane: watchdogs.check(lane.job.id), run.lanes)
    for lane, check in zip(run.lanes, checks, strict=True):
        if check.status == "failed" and not lane.store.replay().outcome and lane.has_group():
            raise LaunchFailed(Reason.BOOT_FAILED, f"{check.detail} Run 'trainctl doctor', and launch again.")
    if doubt := next((check.detail for check in checks if check.status == "warning"), None):
        progress.warn(doubt)


def _create_with_placements(run: Run, progress: Progress) -> None:
    if run.job.after:
        require_locks()
        hold(run.store.bucket, run.job)
        run.settled_status()  # it starts or cancels the run, if the earlier one has ended meanwhile
    else:
        _lease(run, time.time() + run.job.timings.lease)
    try:
        run.cloud.groups.start(run.job, progress, lambda: run.store.replay().ending)
    except CloudError:
        if not run.store.replay().outcome:  # a short run may delete its groups under the launcher's hands
            raise
    if _needs_no_groups(run):  # whoever ended it may have looked for them too early
        teardown.delete_groups(run)


def _create_in_first_zone_with_room(run: Run, progress: Progress) -> None:
    job, cloud = run.job, run.cloud
    for zone in job.zones:
        if run.store.replay().ending:
            return
        _lease(run, leased_until := time.time() + job.first_lease)
        try:
            _create_in(zone, run, progress)
        except LaunchFailed as failure:
            if failure.reason is not Reason.NO_CAPACITY or run.store.replay().attempts:
                raise
            if zone == job.zones[-1]:
                advice = "Try again later, or with another machine or region."
                raise LaunchFailed(failure.reason, f"{failure} Tried: {', '.join(job.zones)}. {advice}") from None
            progress.note(f"{failure} Trying the next zone.")
            teardown.delete_groups(run)
            cloud.groups.remove_stack(job, progress)
            continue
        except CloudError:
            if not run.store.replay().outcome:  # a short run may delete its group under the engine's hands
                raise
        if _needs_no_groups(run):  # whoever ended it may have looked for the group too early
            teardown.delete_groups(run)
        elif time.time() > leased_until and any(map(_has_lapsed, run.lanes)):
            raise LaunchFailed(Reason.LOST, "The launch took so long that its watchdog may be gone. Launch again.")
        return


def _needs_no_groups(run: Run) -> bool:
    return bool(run.store.replay().outcome) and not run.status().is_kept


def _has_lapsed(lane: Run) -> bool:
    return time.time() > (lane.store.lease_expires() or 0) and not lane.store.replay().outcome


def _create_in(zone: str, run: Run, progress: Progress) -> None:
    """A sweep goes on with the lanes that the cloud has given whole, if there are any."""
    try:
        run.cloud.groups.create(run.job, zone, progress, lambda: run.store.replay().ending)
    except (LaunchFailed, CloudError) as error:
        if run.job.width == 1:
            raise
        require_locks()
        unfinished = [lane for lane in run.lanes if not lane.store.replay().outcome]
        short = [lane for lane in unfinished if len(run.cloud.groups.vms(lane.job)) < lane.job.nodes]
        if len(short) == run.job.width:
            raise
        reason = error.reason if isinstance(error, LaunchFailed) else Reason.BOOT_FAILED
        for lane in short:
            outcome = Outcome(time.time(), reason, str(error), billed=bool(lane.heartbeat_versions()))
            lane.store.decide(lambda history: outcome)  # noqa: B023
            lane.store.put_lease(time.time())
        in_parallel(lambda lane: run.cloud.groups.delete(lane.job), short)
        if short:
            progress.warn(f"{error} The sweep goes on with {run.job.width - len(short)} of {run.job.width} lanes.")


def _give_up(run: Run, error: BaseException, progress: Progress) -> None:
    if isinstance(error, LaunchFailed):
        reason, message = error.reason, str(error)
    elif isinstance(error, KeyboardInterrupt):
        reason, message = Reason.DESTROYED, "It was interrupted while it was being launched."
    else:
        reason, message = Reason.BOOT_FAILED, f"The launch failed. {error}"
    damage, billed = Damage(progress), True
    with damage.tolerated():
        billed = bool(run.heartbeat_versions())
    try:
        teardown.remove_locked(run, Outcome(time.time(), reason, message, billed=billed), damage)
    except CloudError as second:  # the first error is the one to report
        also = "" if str(second) == str(error) else f" {second}"
        progress.warn(f"Could not check that nothing is left.{also} Run 'trainctl destroy {run.job.id}' later.")
