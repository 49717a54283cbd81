"""A node that is a process on the caller's machine."""

import contextlib
import os
from collections.abc import Callable
from pathlib import Path

from trainctl.store.bucket import Bucket


class LocalHost:
    address = "127.0.0.1"

    def __init__(self, vm: str, bucket: Path, delete_request: Path) -> None:
        self.vm = vm
        self.bucket = Bucket.folder(bucket)
        self._delete_request = delete_request

    def environment(self) -> dict[str, str]:
        return dict(os.environ)

    def has_notice(self) -> bool:
        return False

    def watch(self, on_notice: Callable[[], None]) -> None:
        """The only notice here is SIGTERM, which the agent takes on every host."""

    def delete_group(self) -> None:
        with contextlib.suppress(FileNotFoundError):
            self._delete_request.touch()
