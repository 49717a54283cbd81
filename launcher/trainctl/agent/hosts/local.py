"""A node that is a process on the caller's machine."""

import contextlib
import json
import os
from collections.abc import Callable
from pathlib import Path
from typing import Any

from trainctl.records.job import Job
from trainctl.store.bucket import Bucket


class LocalHost:
    address = "127.0.0.1"
    image_python: str | None = None

    def __init__(self, config: dict[str, Any], folder: Path) -> None:
        self.vm = str(config["vm"])
        self.bucket = Bucket.folder(Path(config["bucket"]))
        self._delete_request = Path(config["delete_request"])
        self._notice = Path(config["notice"])
        self._secret = Path(config["secret"])

    def boot_steps(self, job: Job) -> list[tuple[str, list[str]]]:
        return []

    def secrets(self) -> dict[str, str]:
        return dict(json.loads(self._secret.read_text()))

    def delete_secrets(self) -> None:
        self._secret.unlink(missing_ok=True)

    def environment(self) -> dict[str, str]:
        return dict(os.environ)

    def has_notice(self) -> bool:
        return self._notice.exists()

    def watch(self, on_notice: Callable[[], None]) -> None:
        """The keeper follows its notice with SIGTERM, which the agent takes on every host."""

    def delete_group(self) -> None:
        with contextlib.suppress(FileNotFoundError):
            self._delete_request.touch()
