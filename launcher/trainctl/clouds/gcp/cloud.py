"""`cloud: gcp`."""

import contextlib
import functools
import importlib.util
import time
from collections.abc import Callable, Iterator
from typing import TYPE_CHECKING, Any

from trainctl.clouds.base import Blueprint, LaunchFailed
from trainctl.clouds.gcp import catalog, checks, credentials, images
from trainctl.clouds.gcp.api import Api
from trainctl.clouds.gcp.refusals import allocation_failure, explain
from trainctl.clouds.gcp.site import PLACEHOLDER_PROJECT, Site
from trainctl.clouds.state import WORKSPACE, StateBucket, run_stack
from trainctl.errors import CloudError, UsageError
from trainctl.plan.build import Plan
from trainctl.plan.machine import Machine
from trainctl.progress import Progress
from trainctl.records.job import Job
from trainctl.records.reasons import Reason
from trainctl.spec.faults import Problem, either
from trainctl.spec.model import Spec
from trainctl.spec.workspace import FILE_NAME, Workspace
from trainctl.store.bucket import Bucket
from trainctl.timings import Timings
from trainctl_infra.gcp.grants import grants
from trainctl_infra.gcp.names import run_name
from trainctl_infra.gcp.outputs import known_outputs

if TYPE_CHECKING:
    from trainctl.clouds.engine import Engine

SERVICE_AGENT_TRIES = 6


def _need_pulumi() -> None:
    if not importlib.util.find_spec("pulumi_gcp"):
        raise CloudError(credentials.EXTRA)


class GcpCloud:
    name = "gcp"
    bills = True

    def __init__(self, workspace: Workspace, account: dict[str, str] | None = None) -> None:
        settings = workspace.gcp
        self.account = account or {
            "project": settings.project or credentials.default_project() or "",
            "region": settings.region or credentials.default_region(),
            "bucket": (settings.bucket or "").removeprefix("gs://").rstrip("/"),
        }
        self.timings = workspace.timings_from(Timings())
        self.self_delete = settings.self_delete
        project = self.account["project"] or PLACEHOLDER_PROJECT
        self._site = Site(project, self.account["region"], self.account["bucket"] or None, settings, workspace.labels)

    @property
    def configured(self) -> bool:
        return bool(self.account["project"])

    @property
    def label(self) -> str:
        return f"GCP ({self._site.project}, {self._site.region})"

    def sign_in(self) -> None:
        credentials.token()
        if not self.configured:
            raise CloudError(
                f"No GCP project is set. Put 'gcp: {{project: ID}}' in {FILE_NAME}, or set GOOGLE_CLOUD_PROJECT."
            )

    @functools.cached_property
    def _api(self) -> Api:
        self.sign_in()
        return Api(self._site.project)

    @functools.cached_property
    def bucket(self) -> Bucket:
        self.sign_in()
        return Bucket.gcs(self._site.bucket, credentials.token)

    @functools.cached_property
    def state_bucket(self) -> Bucket:
        self.sign_in()
        return Bucket.gcs(self._site.names.state_bucket, credentials.token)

    @property
    def _state(self) -> StateBucket:
        return StateBucket(self.state_bucket, self.timings)

    @contextlib.contextmanager
    def _engine(self, progress: Progress) -> Iterator["Engine"]:
        _need_pulumi()
        from trainctl.clouds.engine import Engine, EngineError

        # The provider would otherwise take the caller's defaults, which may have changed since launch.
        env = {"GOOGLE_PROJECT": self._site.project, "GOOGLE_REGION": self._site.region}
        try:
            yield Engine(self.state_bucket.url, env, known_outputs, progress)
        except EngineError as error:
            raise explain(str(error), self._site.project) from None

    def machine(self, spec: Spec, problems: list[Problem]) -> Machine | None:
        return checks.machine_for(spec, self._site.region, problems)

    def blueprint(self, plan: Plan, job: Job) -> Blueprint:
        workspace = self.workspace_blueprint()
        from trainctl.clouds.gcp import stacks
        from trainctl_infra.capture import capture

        assert plan.machine.image
        image = images.Image(images.candidates(plan.machine.image, self._site.project)[0], images.ASSUMED_GB)
        zone = (*plan.spec.zones, f"{self._site.region}-a")[0]
        run = capture(stacks.run_program(self._site, plan, job, zone, image), known_outputs)
        notes = [
            _disk_line(plan, image) + " The image's size and version, and the zone, are settled at launch.",
            *workspace.notes,
        ]
        return Blueprint(workspace.stacks | {"run": run}, workspace.grants, notes)

    def prepare(self, plan: Plan, progress: Progress) -> tuple[str, ...]:
        _need_pulumi()
        progress.phase(f"Checking {self.label}")
        zones = self._zones(plan)
        self._api.ensure_bucket(self._site.state_bucket_request())
        if self._state.workspace_shape() is None:
            with self._state.claim_workspace(progress):
                if self._state.workspace_shape() is None:
                    self._apply_workspace(progress)
        self._state.require_shape(self._site.shape, self.label)
        return zones

    def _zones(self, plan: Plan) -> tuple[str, ...]:
        machine, region = plan.machine, self._site.region
        offering = self._api.zones_with("machineTypes", machine.type)
        if machine.gpus and (accelerator := catalog.ACCELERATORS.get(machine.gpus.type)):
            offering &= self._api.zones_with("acceleratorTypes", accelerator)
        here = sorted(zone for zone in offering if zone.rpartition("-")[0] == region)
        if zones := tuple(zone for zone in dict.fromkeys(plan.spec.zones or here) if zone in here):
            return zones
        what = f"{machine.type} with {machine.gpus}" if machine.gpus else machine.type
        if here:
            raise UsageError(f"GCP has no {what} in {either(plan.spec.zones)}. Use {either(here)}.")
        regions = sorted({zone.rpartition("-")[0] for zone in offering})
        advice = f"Set the workspace's region to {either(regions[:8])}." if regions else "Choose another machine."
        raise UsageError(f"GCP has no {what} in {region}. {advice}")

    def create(self, plan: Plan, job: Job, zone: str, progress: Progress, cancelled: Callable[[], bool]) -> None:
        from trainctl.clouds.gcp import stacks

        assert plan.machine.image
        if (image := self._api.image(plan.machine.image)) is None:
            raise LaunchFailed(
                Reason.BOOT_FAILED,
                f"The boot image {plan.machine.image} does not exist, or has been withdrawn. "
                "Set boot_image.base to one from 'gcloud compute images list'.",
            )
        progress.phase(f"Creating {job.nodes} x {job.machine} in {zone}")
        progress.note(_disk_line(plan, image))
        with self._engine(progress) as engine:
            engine.up(run_stack(job.id), stacks.run_program(self._site, plan, job, zone, image))
        progress.phase("Waiting for the VMs")
        give_up = time.monotonic() + job.capacity_wait
        while not cancelled() and not self._is_allocated(job, zone):
            if time.monotonic() > give_up:
                raise LaunchFailed(Reason.NO_CAPACITY, f"{zone} gave too few VMs within limits.capacity_wait.")
            time.sleep(job.timings.poll)

    def _is_allocated(self, job: Job, zone: str) -> bool:
        """Creating a group succeeds before any VM exists. A stock-out shows only here."""
        if (instances := self._api.instances(zone, run_name(job.id))) is None:
            return True  # already over and deleted
        waiting = [instance for instance in instances if instance.get("instanceStatus") != "RUNNING"]
        for instance in waiting:
            for error in instance.get("lastAttempt", {}).get("errors", {}).get("errors", []):
                if failure := allocation_failure(error.get("code", ""), error.get("message", ""), zone):
                    raise failure
        return len(instances) - len(waiting) >= job.nodes

    def has_group(self, job: Job) -> bool:
        return any(self._api.has_group(zone, run_name(job.id)) for zone in job.zones)

    def delete_group(self, job: Job) -> None:
        for zone in job.zones:
            self._api.delete_group(zone, run_name(job.id), job.timings.poll)

    def remove(self, job: Job, progress: Progress) -> None:
        if self._state.has_stack(run_stack(job.id)):
            with self._engine(progress) as engine:
                engine.destroy(run_stack(job.id))
        self._state.forget_stack(run_stack(job.id))

    def workspace_blueprint(self) -> Blueprint:
        _need_pulumi()
        from trainctl.clouds.gcp import stacks
        from trainctl_infra.capture import capture

        resources = capture(stacks.workspace_program(self._site), known_outputs)
        resources.append(self._site.state_bucket_resource())
        return Blueprint({"workspace": resources}, grants(resources), self._site.left_to_the_team())

    def workspace_status(self) -> dict[str, Any]:
        shape = self._state.workspace_shape()
        return {
            "exists": shape is not None,
            "matches_settings": shape == self._site.shape,
            "project": self._site.project,
            "region": self._site.region,
            "bucket": self.bucket.url,
            "state_bucket": self.state_bucket.url,
            "node_identity": self._site.node_account,
        }

    def workspace_up(self, progress: Progress) -> None:
        _need_pulumi()
        self._api.ensure_bucket(self._site.state_bucket_request())
        with self._state.claim_workspace(progress):
            self._apply_workspace(progress)

    def _apply_workspace(self, progress: Progress) -> None:
        from trainctl.clouds.gcp import stacks

        progress.phase("Creating the workspace, which later runs reuse")
        for tries_left in reversed(range(SERVICE_AGENT_TRIES)):
            try:
                with self._engine(progress) as engine:
                    engine.up(WORKSPACE, stacks.workspace_program(self._site))
                break
            except CloudError as error:
                # A project's first workflow may come before its service agent is known.
                if not tries_left or "service agent does not exist" not in str(error):
                    raise
                time.sleep(self.timings.lost_after)
        self._state.put_workspace_shape(self._site.shape)
        for note in self._site.left_to_the_team():
            progress.warn(note)

    def workspace_repair(self, progress: Progress) -> bool:
        with self._state.abandoned_workspace() as abandoned:
            if abandoned:
                with self._engine(progress) as engine:
                    engine.repair(WORKSPACE)
            return abandoned

    def workspace_destroy(self, progress: Progress) -> None:
        if not self._api.owns_bucket(self._site.names.state_bucket):
            return
        with self._state.claim_workspace(progress), self._engine(progress) as engine:
            self._state.put_workspace_shape(None)
            engine.destroy(WORKSPACE)
        self.state_bucket.delete_folder("")
        self._api.delete_bucket(self._site.names.state_bucket)


def _disk_line(plan: Plan, image: images.Image) -> str:
    free = plan.spec.resources.disk
    total = image.disk_gb(free)
    return f"Each boot disk is {total} GB: {image.size_gb} GB for the image, and {free:g} GB free for the job."
