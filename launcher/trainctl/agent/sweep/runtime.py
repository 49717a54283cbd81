"""A node's work in one trial. The staged code, `setup` and its daemons are the lane's, and outlast it."""

import os
import shutil
import time
from pathlib import Path

from trainctl.agent.runtime.node_runtime import NodeRuntime
from trainctl.agent.runtime.state import Restore
from trainctl.system.folders import remove


class TrialRuntime(NodeRuntime):
    def _reset(self, wanted: Restore) -> None:
        """Every trial finds its outputs and its checkpoint folders as `setup` left them."""
        node = self._node
        marker, pristine = node.folder / "trial", node.folder / "pristine"
        if not marker.exists() or marker.read_text() != node.job.id:
            listed = {node.workdir / path for path in (*node.job.outputs, *node.job.checkpoint_paths)}
            tops = [path for path in listed if listed.isdisjoint(path.parents)]
            names = [path.relative_to(node.folder) for path in (node.output_dir, node.checkpoint_dir, *tops)]
            marker.unlink(missing_ok=True)
            if pristine.exists():
                _copy(names, pristine, node.folder)
            else:
                (partial := node.folder / "pristine.partial").mkdir(exist_ok=True)
                _copy(names, node.folder, partial)
                partial.rename(pristine)
            marker.write_text(node.job.id)
            self._checkpoints.forget_setup()
        super()._reset(wanted)

    def close(self, wait: bool) -> None:
        """With `wait`, returns when nothing of this trial will touch the folders again."""
        self.restoring = None
        self.signal(0)
        if wait:
            while (task := self.task) and not task.flushed:
                time.sleep(self._node.job.timings.poll)
            with self._restore_lock:
                pass
        for shipper in (self._node.metrics, self._node.system, self._node.logs):
            shipper.close(patience=self._node.job.timings.poll)


def _copy(names: list[Path], source: Path, target: Path) -> None:
    for name in names:
        remove(target / name)
        if (source / name).is_dir() and not (source / name).is_symlink():
            shutil.copytree(source / name, target / name, symlinks=True)
        elif os.path.lexists(source / name):
            (target / name).parent.mkdir(parents=True, exist_ok=True)
            shutil.copy2(source / name, target / name, follow_symlinks=False)
