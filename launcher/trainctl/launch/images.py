"""Lists, bakes and removes boot images."""

from collections.abc import Callable
from typing import Any

from trainctl.clouds.base import Cloud
from trainctl.errors import UsageError
from trainctl.plan.build import Plan
from trainctl.records.images import ImageRecord
from trainctl.records.job import rfc3339
from trainctl.runs.finder import RunFinder
from trainctl.spec.faults import either, quoted
from trainctl.system.progress import Progress


def describe(cloud: Cloud, record: ImageRecord) -> dict[str, Any]:
    return {
        "name": record.recipe,
        "cloud": cloud.name,
        "state": "ready" if record.ready else "baking",
        "created": rfc3339(record.created),
        **{field: getattr(record, field) for field in ("id", "base", "size_gb", "driver", "packages", "owner")},
    }


def all_images(finder: RunFinder) -> list[tuple[Cloud, ImageRecord]]:
    def in_cloud(cloud: Cloud) -> list[tuple[Cloud, ImageRecord]]:
        return [(cloud, record) for record in cloud.images.records()] if cloud.images else []

    return list(finder.each_cloud(in_cloud))


def bake(plan: Plan, cloud: Cloud, progress: Progress, confirm: Callable[[str], None]) -> ImageRecord:
    """Baking needs no GPU, and so no quota for one."""
    images = cloud.require(cloud.images, "A boot image")
    assert plan.recipe
    if missing := [recipe.digest for recipe in plan.recipes if not images.ready(recipe)]:
        confirm(f"Bake the image {' and '.join(missing)} in {cloud.label}, and make the workspace if it is missing?")
        cloud.workspace.ensure(progress)
    for recipe in plan.recipes:
        images.bake(recipe, plan.spec, progress, lambda: False)
    return next(record for record in images.records() if record.recipe == plan.recipe.digest)


def remove(finder: RunFinder, text: str, confirm: Callable[[str], None]) -> tuple[Cloud, ImageRecord]:
    def is_meant(record: ImageRecord) -> bool:
        return bool(text) and (record.recipe.startswith(text) or record.id == text)

    matches = [(cloud, record) for cloud, record in all_images(finder) if is_meant(record)]
    if not matches and finder.failures:
        raise finder.failures[0]
    if not matches:
        raise UsageError(f"There is no image {quoted(text)}. 'trainctl image ls' lists them.")
    if len(matches) > 1:
        raise UsageError(f"{quoted(text)} could be {either(record.id for _, record in matches)}. Give one of those.")
    cloud, record = matches[0]
    runs = (run for run in finder.runs_in(cloud) if record.id in run.job.image_ids)
    if live := [run.job.id for run in runs if not run.status().outcome]:
        raise UsageError(f"A live run needs this image to replace its nodes. Wait for {either(live)}, or destroy it.")
    confirm(f"Delete the image {record.recipe} in {cloud.label}?")
    cloud.require(cloud.images, "A boot image").remove(record, finder.progress)
    return cloud, record
