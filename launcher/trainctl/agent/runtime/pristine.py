"""Lets every job on a node find its outputs and its checkpoint folders as `setup` left them."""

import json
import os
import shutil
from pathlib import Path

from trainctl.agent.node import Node
from trainctl.system.folders import remove


class Pristine:
    def __init__(self, node: Node) -> None:
        self._node = node
        self._copies, self._marker = node.folder / "pristine", node.folder / "trial"
        self._names = self._copies / "names.json"

    def begin_job(self) -> bool:
        """The first job makes copies, and each later one gets them back. Says whether the job is new to the node."""
        node = self._node
        if self._marker.exists() and self._marker.read_text() == node.job.id:
            return False
        self._marker.unlink(missing_ok=True)
        if self._copies.exists():
            self._put_back()
        else:
            listed = {node.workdir / path for path in (*node.job.outputs, *node.job.checkpoint_paths)}
            tops = [path for path in listed if listed.isdisjoint(path.parents)]
            names = [str(path.relative_to(node.folder)) for path in (node.output_dir, node.checkpoint_dir, *tops)]
            (partial := node.folder / "pristine.partial").mkdir(exist_ok=True)
            _copy(names, node.folder, partial)
            (partial / self._names.name).write_text(json.dumps(names))
            partial.rename(self._copies)
        self._marker.write_text(node.job.id)
        return True

    def undo(self) -> None:
        """Puts the copies back and forgets them, for a next job that may keep other paths."""
        if self._names.exists():
            self._put_back()
        remove(self._copies)

    def _put_back(self) -> None:
        _copy(json.loads(self._names.read_text()), self._copies, self._node.folder)


def _copy(names: list[str], source: Path, target: Path) -> None:
    for name in names:
        remove(target / name)
        if (source / name).is_dir() and not (source / name).is_symlink():
            shutil.copytree(source / name, target / name, symlinks=True)
        elif os.path.lexists(source / name):
            (target / name).parent.mkdir(parents=True, exist_ok=True)
            shutil.copy2(source / name, target / name, follow_symlinks=False)
