"""Resetting the checkpoint folders to a restore point. What the node has already is not fetched again."""

import contextlib
import json

from trainctl.agent.checkpoints.files import FolderScan, Roots, Versions
from trainctl.agent.data.live_files import Signature
from trainctl.agent.node import Node
from trainctl.agent.telemetry.warnings import listed
from trainctl.records.checkpoints import Files, SavedFile, shards_of, shown
from trainctl.records.restore_points import with_logs
from trainctl.store.checkpoints import CheckpointStore
from trainctl.system.retries import retry_for


class CheckpointFolder:
    def __init__(self, node: Node) -> None:
        self._node = node
        self._from_setup = node.folder / "checkpoints-from-setup.json"
        self.roots = Roots(node)
        self.store = CheckpointStore(node.run)
        self.listing = FolderScan()
        """This lists the folders as the last reset left them."""
        self.restored: Files = {}
        """These files came from the restore point."""
        self.logs: Files = {}
        """These logs were restored beside them."""
        self.stored: dict[tuple[str, Signature], SavedFile] = {}
        """The hashes of these versions are known, because the node has downloaded or uploaded them."""
        self.upload_seconds: float | None = None

    def forget_setup(self) -> None:
        """Makes the next reset treat the folders' contents as the work of `setup`."""
        self._from_setup.unlink(missing_ok=True)

    def reset(self, manifest: str | None, logs: str | None, rank: int | None = None) -> None:
        """Resets the folders to a restore point, or raises Damaged. With a `rank`, it has no other node's shards."""
        timings = self._node.job.timings
        retry_for(max(timings.upload_patience, timings.lease))(self._reset, manifest, logs, rank)

    def _reset(self, manifest: str | None, logs_manifest: str | None, rank: int | None) -> None:
        point, logs = self.store.manifest(manifest), self.store.manifest_if_whole(logs_manifest)
        wanted, locate = with_logs(point, logs), self.roots.locate
        for shard in shards_of(point.files):
            if rank not in (None, shard.rank):
                del wanted[shard.path]
        self._node.checkpoint_dir.mkdir(exist_ok=True)
        listing = self.roots.list()
        setups_files, setups_folders = self._what_setup_left(listing)
        missing = dict(wanted)
        for path, version in listing.files.items():
            if path in wanted and _is_same(self.stored.get((path, version)), wanted[path]):
                del missing[path]
            elif manifest or path in wanted or setups_files.get(path) != version:
                locate(path).unlink()
        for folder in sorted(listing.folders, reverse=True):
            if folder not in setups_folders or folder in wanted:
                with contextlib.suppress(OSError):  # only an empty folder goes
                    locate(folder).rmdir()
        log_paths = {log.path for log in logs.files} & wanted.keys()
        self.store.fetch((file, locate(path)) for path, file in missing.items() if path not in log_paths)
        if damaged := self.store.fetch_logs((missing[path], locate(path)) for path in missing.keys() & log_paths):
            text = f"The bucket's copy of {listed(sorted(map(shown, damaged)))} is damaged, so it was not restored."
            self._node.warnings.warn("damaged-log", text)
        self.roots.follow_restored_trainers()
        self.listing = self.roots.list()
        self.restored = {file.path: file for file in point.files}
        self.logs = {path: wanted[path] for path in log_paths.difference(damaged)}
        self.stored = {(path, self.listing.files[path]): wanted[path] for path in self.listing.files.keys() & wanted}

    def _what_setup_left(self, listing: FolderScan) -> tuple[Versions, set[str]]:
        """Returns the files and folders that a job with no restore point begins with. The record outlives the agent."""
        if not self._from_setup.exists():
            partial = self._from_setup.with_suffix(".partial")
            followed = self.roots.followed_prefixes()  # all that is listed there is an earlier trial's
            files = {path: version for path, version in listing.files.items() if not path.startswith(followed)}
            partial.write_text(json.dumps([files, [path for path in listing.folders if not path.startswith(followed)]]))
            partial.replace(self._from_setup)
        files, folders = json.loads(self._from_setup.read_text())
        return {path: Signature(*version) for path, version in files.items()}, set(folders)


def _is_same(had: SavedFile | None, wanted: SavedFile) -> bool:
    if had is None:
        return False
    return (had.sha256, had.link, had.modified_ns) == (wanted.sha256, wanted.link, wanted.modified_ns)
