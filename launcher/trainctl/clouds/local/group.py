"""A local run's group: a folder, and the processes that carry its mark."""

import contextlib
import os
import shutil
import stat
from dataclasses import dataclass
from pathlib import Path

from trainctl import processes

MARKER = "TRAINCTL_GROUP"


@dataclass(frozen=True)
class Group:
    folder: Path

    @property
    def source(self) -> Path:
        """The run's own copy of trainctl, which an upgrade cannot change under it."""
        return self.folder / "source"

    @property
    def delete_request(self) -> Path:
        return self.folder / "delete"

    @property
    def secret(self) -> Path:
        return self.folder / "secrets.json"

    def notice(self, vm: str) -> Path:
        """Asks the keeper to take the VM away after a notice, and is that notice."""
        return self.folder / f"{vm}.notice"

    def eviction(self, vm: str) -> Path:
        """Asks it to do so at once."""
        return self.folder / f"{vm}.evict"

    def is_alive(self) -> bool:
        return bool(processes.marked(MARKER, str(self.folder)))

    def delete(self) -> None:
        processes.kill_marked(MARKER, str(self.folder))
        remove_folder(self.folder)


def remove_folder(top: Path) -> None:
    for parent, folders, _ in os.walk(top):  # a job may leave read-only folders, as Go's cache does
        for folder in (Path(parent, name) for name in folders):
            with contextlib.suppress(OSError):
                if not folder.is_symlink():
                    folder.chmod(stat.S_IRWXU)
    shutil.rmtree(top, ignore_errors=True)
