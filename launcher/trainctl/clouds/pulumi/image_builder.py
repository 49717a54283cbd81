"""Baking boot images: one procedure for every cloud.

A temporary VM with a time limit runs the recipe and reports to the bucket. It is then stopped, captured and deleted.
The image's record is written first and marked ready last, so whatever a dead launcher left can be found.
"""

import contextlib
import secrets
import time
from collections.abc import Callable
from dataclasses import dataclass, replace

from trainctl.clouds.base import LaunchFailed
from trainctl.clouds.pulumi.boot_data import recipe_of
from trainctl.clouds.pulumi.stacks import Stacks
from trainctl.clouds.pulumi.vendor import Builder, ImageApi, ImageBuild, VendorCapacity, WorkspaceConfig
from trainctl.errors import CloudError
from trainctl.records import codec, keys
from trainctl.records.images import ImageRecord
from trainctl.records.job import BootImage, Job, VmKind, VmSettings
from trainctl.records.reasons import Reason
from trainctl.spec.model import Spec
from trainctl.spec.units import format_duration
from trainctl.store.bucket import Bucket, NoSuchBucket
from trainctl.store.lock import LeaseLock, require_locks
from trainctl.system.home import home, owner
from trainctl.system.progress import Progress
from trainctl_images import Recipe
from trainctl_images.recipe import ROOM_GB

LOG_LINES = 30
_FOLDER = "images"


@dataclass(frozen=True)
class BuildReport:
    exit_code: int | None
    log: str


def assumed_image(config: WorkspaceConfig, recipe: Recipe, baked: bool) -> BootImage:
    """Guesses offline which image a run would boot."""
    base, size = config.assumed_base(recipe.base)
    return BootImage(config.image_id(recipe.digest) if baked else base, size + ROOM_GB, baked)


def with_assumed_images(job: Job, config: WorkspaceConfig, baked: bool) -> Job:
    def image(vm: VmSettings | None) -> BootImage:
        assert vm
        return assumed_image(config, recipe_of(vm), baked)

    failover = job.failover
    if failover:
        failover = replace(failover, kinds=tuple(VmKind(image(kind.vm), kind.vm) for kind in failover.kinds))
    return replace(job, image=image(job.vm), failover=failover)


@dataclass(frozen=True)
class ImageBuilder:
    stacks: Stacks
    config: WorkspaceConfig
    api: ImageApi
    capacity: VendorCapacity

    @property
    def _state_bucket(self) -> Bucket:
        return self.stacks.account.state_bucket

    def records(self) -> list[ImageRecord]:
        with contextlib.suppress(NoSuchBucket):
            records = (self._record(item.name.removesuffix(".json")) for item in self._state_bucket.items(_FOLDER))
            return sorted(filter(None, records), key=lambda record: -record.created)
        return []

    def ready(self, recipe: Recipe) -> BootImage | None:
        record = self._record(recipe.digest)
        if record and record.ready and self.api.has_image(record.id):
            return BootImage(record.id, record.size_gb, baked=True)
        return None

    def base(self, name: str) -> BootImage:
        if (image := self.api.find_base(name)) is None:
            message = f"The boot image {name} does not exist, or has been withdrawn."
            raise LaunchFailed(Reason.BOOT_FAILED, f"{message} Correct boot_image.base, or remove it for the default.")
        return BootImage(image[0], image[1] + ROOM_GB, baked=False)

    def describe(
        self, recipe: Recipe, base: BootImage, builder: Builder, who: str, now: float, token: str
    ) -> ImageBuild:
        packages = (*recipe.apt, *recipe.requirements.splitlines())
        image_id = self.config.image_id(recipe.digest)
        record = ImageRecord(
            recipe.digest, image_id, base.id, base.size_gb, builder.zone, who, now, recipe.driver, packages
        )
        report_key = keys.bake_report(recipe.digest, token)
        return ImageBuild(record, recipe, report_key, 1.5 * self.stacks.timings.bake, builder.machine)

    def bake(self, recipe: Recipe, spec: Spec, progress: Progress, cancelled: Callable[[], bool]) -> BootImage:
        image = self.ready(recipe) or self._bake(recipe, self.capacity.builder_zone(spec), progress, cancelled)
        self.api.replicate(image.id, progress)
        return image

    def _bake(self, recipe: Recipe, zone: str, progress: Progress, cancelled: Callable[[], bool]) -> BootImage:
        with self._lock(recipe.digest, progress):
            if image := self.ready(recipe):
                return image
            if stale := self._record(recipe.digest):
                self._clear(stale, progress)
            base, builders = self.base(recipe.base), self.capacity.builders(zone)
            for builder in builders:
                build = self.describe(recipe, base, builder, owner(), time.time(), secrets.token_hex(8))
                try:
                    return self._build_or_clear(build, progress, cancelled)
                except LaunchFailed as failure:
                    if failure.reason not in (Reason.NO_CAPACITY, Reason.QUOTA_EXCEEDED):
                        raise
                    progress.note(f"The builder could not be a {builder.machine} in {builder.zone}. {failure}")
                    reason = failure.reason
        tried = ", ".join(f"{builder.machine} in {builder.zone}" for builder in builders)
        advice = "Try again later, or set builder_machine in the workspace file."
        raise LaunchFailed(reason, f"There was no VM to bake the boot image on. Tried: {tried}. {advice}")

    def _build_or_clear(self, build: ImageBuild, progress: Progress, cancelled: Callable[[], bool]) -> BootImage:
        self._put(build.record)
        try:
            self._build(build, progress, cancelled)
        except BaseException:
            try:
                self._clear(build.record, progress)
            except CloudError as error:  # the first error is the one to report
                progress.warn(f"The builder may be left. {error} Run 'trainctl gc' later.")
            raise
        self._put(replace(build.record, ready=True))
        return BootImage(build.record.id, build.record.size_gb, baked=True)

    def remove(self, record: ImageRecord, progress: Progress) -> None:
        with self._lock(record.recipe, progress):
            self._clear(record, progress)

    def clear_abandoned(self, progress: Progress) -> bool:
        """Removes the builds whose launcher died, and says whether there were any."""
        cleared = False
        for record in self.records():
            with self.stacks.state.abandoned(_image_stack(record.recipe), unfinished=not record.ready) as abandoned:
                if abandoned and (current := self._record(record.recipe)) and not current.ready:
                    self._clear(current, progress)
                    cleared = True
        return cleared

    def _build(self, build: ImageBuild, progress: Progress, cancelled: Callable[[], bool]) -> None:
        record, programs = build.record, self.stacks.programs()
        progress.phase(f"Baking the boot image {record.recipe}, which later runs reuse")
        engine = self.stacks.engine(progress)
        engine.up(_builder_stack(record.recipe), programs.builder(build))
        self._await_report(build, progress, cancelled)
        progress.phase("Capturing the image")
        self.api.stop_builder(record)
        engine.up(_image_stack(record.recipe), programs.image(build))
        self._remove_builder(record, progress)

    def _await_report(self, build: ImageBuild, progress: Progress, cancelled: Callable[[], bool]) -> None:
        bucket, timings = self.stacks.account.bucket, self.stacks.timings
        started = heard = time.monotonic()
        report, written, shown = BuildReport(None, ""), 0.0, set()
        while report.exit_code is None:
            require_locks()
            if cancelled():
                raise LaunchFailed(Reason.DESTROYED, "It was destroyed while its image was being baked.")
            if time.monotonic() - started > timings.bake:
                raise _failure(build, f"the recipe did not end within {format_duration(timings.bake)}", report)
            if time.monotonic() - heard > timings.boot_patience:
                why = "its VM fell silent. The base must be Ubuntu with cloud-init, and the recipe must not reboot"
                raise _failure(build, why, report)
            time.sleep(timings.poll)
            with contextlib.suppress(CloudError):  # an outage counts as silence
                ours = [item for item in bucket.items(build.record.report_folder) if item.key == build.report_key]
                if ours and (data := bucket.get(build.report_key)):
                    report = codec.decode(BuildReport, data, build.report_key)
                    if written != (written := ours[0].modified):
                        heard = time.monotonic()
            for heading in (line for line in report.log.splitlines() if line.startswith("== ") and line not in shown):
                shown.add(heading)
                progress.note(heading[3:])
        if report.exit_code:
            raise _failure(build, f"the recipe exited with code {report.exit_code}", report)

    def _remove_builder(self, record: ImageRecord, progress: Progress) -> None:
        self.api.delete_builder(record)
        self.stacks.destroy(_builder_stack(record.recipe), progress)
        self.stacks.account.bucket.delete_folder(record.report_folder)

    def _clear(self, record: ImageRecord, progress: Progress) -> None:
        self._put(replace(record, ready=False))
        self._remove_builder(record, progress)
        self.stacks.destroy(_image_stack(record.recipe), progress)
        self._state_bucket.delete(_key(record.recipe))

    def _lock(self, digest: str, progress: Progress) -> contextlib.AbstractContextManager[None]:
        lock = LeaseLock(self._state_bucket, _image_stack(digest), self.stacks.timings)
        return lock.held(lambda: progress.phase("Waiting for another trainctl that is baking this image"))

    def _record(self, digest: str) -> ImageRecord | None:
        data = self._state_bucket.get(_key(digest))
        return None if data is None else codec.decode(ImageRecord, data, _key(digest))

    def _put(self, record: ImageRecord) -> None:
        require_locks()
        self._state_bucket.put(_key(record.recipe), codec.encode(record))


def _key(digest: str) -> str:
    return f"{_FOLDER}/{digest}.json"


def _image_stack(digest: str) -> str:
    return f"image-{digest}"


def _builder_stack(digest: str) -> str:
    return f"builder-{digest}"


def _failure(build: ImageBuild, why: str, report: BuildReport) -> LaunchFailed:
    message = f"The boot image could not be baked: {why}."
    if report.log:
        (path := home() / "bakes" / f"{build.record.recipe}.log").parent.mkdir(parents=True, exist_ok=True)
        path.write_text(report.log, "utf-8")
        last = "".join(f"\n  | {line}" for line in report.log.splitlines()[-LOG_LINES:])
        message += f" Mend boot_image. Its log is in {path}, and ends:{last}"
    return LaunchFailed(Reason.BOOT_FAILED, message)
