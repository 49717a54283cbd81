"""Removing a workspace."""

import contextlib
from collections.abc import Callable

from trainctl.cleanup import teardown
from trainctl.clouds.base import Cloud
from trainctl.errors import UsageError
from trainctl.records import keys
from trainctl.runs import launches
from trainctl.runs.finder import RunFinder
from trainctl.spec.faults import either
from trainctl.store.bucket import NoSuchBucket
from trainctl.store.models import ModelStore, model_names


def destroy_workspace(cloud: Cloud, finder: RunFinder, purge: bool, confirm: Callable[[str], None]) -> None:
    runs = finder.runs_in(cloud)
    if finder.failures:
        raise finder.failures[0]
    statuses = [run.status() for run in runs]
    if live := [status.job.id for status in statuses if not status.outcome or status.is_kept]:
        raise UsageError(f"The workspace has live runs. Destroy each first: {either(live)}.")
    models = [store for name in model_names(cloud.bucket) if (store := ModelStore(cloud.bucket, name)).numbers()]
    contents = []
    if runs:
        contents.append(f"the results of {len(runs)} run(s)")
    if models:
        contents.append(f"{len(models)} model(s)")
    kept = " and ".join(contents)
    if kept and not purge:
        raise UsageError(f"{cloud.bucket.url} holds {kept}. Download what you need, then add --purge to delete them.")
    confirm(f"Remove the workspace in {cloud.label}" + (f", and {kept}?" if kept else "?"))
    for run in runs:
        if not run.store.cleanup():
            teardown.destroy(run, finder.progress, "Its workspace was destroyed.")
    # A supplied bucket may hold other things, even in these folders, so only what is plainly ours goes.
    for run in runs:
        for folder in (*run.job.uploaded_inputs, run.store.keys.root):
            cloud.bucket.delete_folder(folder)
    for model in models:
        for part in ("files", "aliases", "versions") if model.version(1) else ():
            cloud.bucket.delete_folder(f"{model.root}/{part}")
    with contextlib.suppress(NoSuchBucket):
        for item in (item for folder in keys.UPLOADS for item in cloud.bucket.items(folder)):
            if keys.is_upload(item.key):
                cloud.bucket.delete(item.key)
    cloud.workspace.destroy(finder.progress)
    for launch in launches.all_launches():
        if (launch.cloud, launch.account) == (cloud.name, cloud.account.address):
            launches.forget(launch.id)
