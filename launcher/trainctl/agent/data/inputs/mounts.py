"""Mounts the inputs that are read in place, and links inputs to the paths that the spec gives them."""

import os
import shutil
import time
from collections.abc import Callable
from pathlib import Path

from trainctl.agent.commands.command import Command
from trainctl.agent.commands.container import ContainerFailed
from trainctl.agent.data.inputs.inputs import StagingFailed
from trainctl.agent.hosts.fuse import MountRequest
from trainctl.agent.node import Node
from trainctl.errors import CloudError
from trainctl.records.data import Input
from trainctl.store.locations import open_location
from trainctl.system import folders
from trainctl.system.mounts import unmount_below
from trainctl.system.retries import retry_for

CACHE_SHARE = 0.5
"""The mounts' caches together may fill this share of the disk that is free when they are mounted."""


def mount_buckets(node: Node, on_start: Callable[[Command], None]) -> None:
    """Returns when all are mounted. `on_start` is given each program, which serves its mount until it is killed."""
    wanted = [data for data in node.job.inputs if data.mount and not data.is_nfs]
    if not wanted:
        return
    folders.remove(caches := node.folder / "mount-caches")
    cache_mb = max(1, int(CACHE_SHARE * shutil.disk_usage(node.folder).free / len(wanted) / 2**20))
    for data in wanted:
        try:
            _mount(node, data, caches / data.name, cache_mb, on_start)
        except (OSError, CloudError) as error:
            raise StagingFailed(f"The input '{data.name}' could not be mounted on {node.host.vm}: {error}") from None


def _mount(node: Node, data: Input, cache: Path, cache_mb: int, on_start: Callable[[Command], None]) -> None:
    source, path, timings = data.source, node.input_dir / data.name, node.job.timings
    # The programs mount a folder that is missing or forbidden as well, and the job would then find it empty.
    bucket, key = open_location(source, node.secrets, node.host.token)
    if not retry_for(timings.input_patience)(bucket.has_any, key):
        raise OSError(f"{source.url} is no folder, or is empty.")
    unmount_below(path)
    path.mkdir(exist_ok=True)
    cache.mkdir(parents=True)
    credential = next((node.secrets[name] for name in source.secrets), None)
    has_identity = not credential and bool(node.host.token(source.url.partition(":")[0]))
    mount = node.host.bucket_mount(MountRequest(source.url, path, cache, cache_mb, credential, has_identity))
    on_start(command := node.start(mount.argv, variables=mount.variables, on_host=True))
    give_up = time.monotonic() + max(timings.input_patience, timings.boot_patience)
    while not os.path.ismount(path):
        if not command.is_healthy() or time.monotonic() > give_up:
            command.signal(0)
            command.wait()
            command.drain()
            raise OSError(f"{mount.argv[0]} failed. {' '.join(list(command.recent_lines)[-3:])}")
        time.sleep(0.05)
    node.logs.say(f"input '{data.name}': mounted through {mount.argv[0]}.")


def link_inputs(node: Node) -> None:
    """Call it once the container exists. A share that the host has set aside gets no link."""
    for data in node.job.inputs:
        target = node.input_dir / data.name
        try:
            if data.path and target.exists():
                _link(node, data, data.path, target)
        except (OSError, ContainerFailed) as error:
            why = error.strerror if isinstance(error, OSError) and error.strerror else error
            advice = "Give a path that is free and that can be written, or use $TRAINCTL_INPUT_DIR."
            raise StagingFailed(
                f"The input '{data.name}' could not be put at {data.path} on {node.host.vm}: {why}. {advice}"
            ) from None


def _link(node: Node, data: Input, path: str, target: Path) -> None:
    if not path.startswith(("/", "~")):
        link = node.workdir / path
        if not (link.is_symlink() and link.readlink() == target):
            link.parent.mkdir(parents=True, exist_ok=True)
            link.symlink_to(target)
    elif container := node.container:
        container.link(path, target)
    elif Path(path).expanduser().resolve() != Path(data.source.url):  # on `local` the caller's own files may be there
        node.host.link(path, target)
