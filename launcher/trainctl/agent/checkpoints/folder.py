"""Resetting the checkpoint folder to a manifest. What the node has already is not fetched again."""

import os
import shutil
from pathlib import Path

from trainctl.agent.checkpoints.files import Signature, signature
from trainctl.agent.node import Node
from trainctl.records.checkpoints import SavedFile
from trainctl.store.checkpoints import CheckpointStore
from trainctl.store.patience import patiently


class CheckpointFolder:
    def __init__(self, node: Node) -> None:
        self._node = node
        self.store = CheckpointStore(node.run, node.job)
        self.held: dict[str, tuple[Signature, SavedFile]] = {}
        """The files that are in the bucket too, by path."""
        self.is_new = not (node.folder / "prepared").exists()
        """It holds only what `setup` has put there."""

    def reset(self, manifest: str | None) -> None:
        """Raises Damaged if that checkpoint is."""
        first, self.is_new = self.is_new, False
        if manifest or not first:
            timings = self._node.job.timings
            patiently(max(timings.upload_patience, timings.lease))(self._reset, manifest)

    def _reset(self, manifest: str | None) -> None:
        top, wanted = self._node.checkpoint_dir, {file.path: file for file in self.store.manifest(manifest).files}
        top.mkdir(exist_ok=True)
        present: dict[str, tuple[Signature, SavedFile]] = {}
        for parent, folders, names in os.walk(top, topdown=False):
            for path in (Path(parent, name) for name in (*names, *folders)):
                name = str(path.relative_to(top))
                if path.is_dir() and not path.is_symlink():
                    if not any(path.iterdir()):
                        shutil.rmtree(path)
                elif name in wanted and self.held.get(name) == (signature(path), wanted[name]):
                    present[name] = self.held[name]
                else:
                    path.unlink()
        self.store.fetch([file for name, file in wanted.items() if name not in present], top)
        self.held = {name: (signature(top / name), file) for name, file in wanted.items()}
