"""Staging all of a job's inputs. Each appears under its name only when it is whole."""

import errno
import hashlib
import os
import shutil
import threading
import time
from concurrent.futures import ThreadPoolExecutor, as_completed
from pathlib import Path

from trainctl.agent.data.inputs.archives import BadArchive, extract
from trainctl.agent.data.inputs.sources import BadInput, look_up
from trainctl.agent.node import Node
from trainctl.errors import CloudError
from trainctl.records.data import Input
from trainctl.store.web import Refused
from trainctl.system.folders import remove, sha256_of
from trainctl.system.mounts import unmount_below

REPORT_SECONDS = 10
_VERSIONS = "input-versions"
_MORE_DISK = "Raise resources.disk, or read it in place with 'mount: true'."


class StagingFailed(Exception):
    pass


def input_version(node: Node, name: str) -> Path:
    """On nodes that may be kept, this file has a digest of what the input was copied from."""
    return node.folder / _VERSIONS / name


def stage_inputs(node: Node, may_retry: bool) -> None:
    """Raises at the first failure. With `may_retry` it first waits for the other inputs, as a retry would collide."""
    node.input_dir.mkdir(exist_ok=True)
    wanted = [data for data in node.job.inputs if not data.is_mounted]
    if node.job.on:
        for version in node.folder.glob(f"{_VERSIONS}/*"):
            if version.name not in {data.name for data in wanted}:
                remove(node.input_dir / version.name)
                version.unlink()
    else:
        wanted = [data for data in wanted if not (node.input_dir / data.name).exists()]
    pool = ThreadPoolExecutor(4)
    try:
        for done in as_completed([pool.submit(_Staging(node, data).run) for data in wanted]):
            done.result()
    finally:
        pool.shutdown(wait=may_retry, cancel_futures=True)


def _size(count: int) -> str:
    return f"{count / 1e9:,.1f} GB" if count >= 1e9 else f"{count / 1e6:,.1f} MB"


class _Staging:
    def __init__(self, node: Node, wanted: Input) -> None:
        self._node, self._input = node, wanted
        self._scratch = node.folder / "staging" / wanted.name
        self._lock = threading.Lock()
        self._total = self._moved = 0
        self._began = self._reported = time.monotonic()

    def run(self) -> None:
        try:
            self._stage()
        except (OSError, CloudError, BadInput, BadArchive, Refused) as error:
            is_full = isinstance(error, OSError) and error.errno in (errno.ENOSPC, errno.EDQUOT)
            why = f"the disk is too small for it. {_MORE_DISK}" if is_full else error
            raise StagingFailed(
                f"The input '{self._input.name}' could not be staged on {self._node.host.vm}: {why}"
            ) from None
        finally:
            remove(self._scratch)

    def _stage(self) -> None:
        node, wanted = self._node, self._input
        remove(self._scratch)
        self._scratch.mkdir(parents=True)
        source = look_up(wanted.source, node.host, node.secrets, node.job.timings.input_patience)
        target, record, version = node.input_dir / wanted.name, input_version(node, wanted.name), ""
        if node.job.keep_nodes or node.job.on:
            covered = (wanted.source.url, wanted.extract, wanted.sha256, source.version())
            version = hashlib.sha256(repr(covered).encode(errors="backslashreplace")).hexdigest()
            if target.exists() and record.exists() and record.read_text() == version:
                node.logs.say(f"input '{wanted.name}': it has not changed, and is not copied again.")
                return
            unmount_below(target)
            remove(target)
        if source.bytes > (free := shutil.disk_usage(self._scratch).free):
            raise BadInput(f"the disk is too small: it has {_size(free)} free, for {_size(source.bytes)}. {_MORE_DISK}")
        self._total = source.bytes
        source.fetch(whole := self._scratch / "fetched", self._advance)
        if (wanted.sha256 or wanted.extract) and whole.is_dir():
            raise BadInput("'sha256' and 'extract' are for a single file, and this is a folder.")
        if wanted.sha256 and (actual := sha256_of(whole)) != wanted.sha256:
            raise BadInput(
                f"its SHA-256 is {actual}, and not the one in the spec. Check the file, or correct the spec."
            )
        if wanted.extract:
            extract(whole, whole := self._scratch / "extracted")
        if version:
            record.parent.mkdir(exist_ok=True)
            record.write_text(version)
        os.rename(whole, target)
        node.logs.say(f"input '{wanted.name}': {_size(self._moved)} staged in {time.monotonic() - self._began:.1f} s.")

    def _advance(self, count: int) -> None:
        with self._lock:
            self._moved += count
            if time.monotonic() - self._reported > REPORT_SECONDS:
                self._reported, of = time.monotonic(), f" of {_size(self._total)}" if self._total else ""
                self._node.logs.say(f"input '{self._input.name}': {_size(self._moved)}{of}")
