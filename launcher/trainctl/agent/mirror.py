"""The copy of a node's outputs in `copy_outputs_to`. All nodes share that folder, and nothing in it is deleted."""

import tempfile
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import IO

from trainctl.agent.node import Node
from trainctl.records import keys
from trainctl.store.bucket import Bucket
from trainctl.store.locations import open_location


class Mirror:
    def __init__(self, node: Node) -> None:
        self._node = node
        self._place: tuple[Bucket, str] | None = None

    def upload(self, name: str, file: IO[bytes], size: int) -> None:
        node = self._node
        assert node.job.copy_to
        bucket, folder = self._place = self._place or open_location(node.job.copy_to, node.secrets, node.host.token)
        key = name if name.isprintable() else keys.escape(name)
        bucket.upload(f"{folder}/{key}".lstrip("/"), file, size)

    def claimed(self, nodes: Sequence[str]) -> dict[str, str]:
        """The names that these nodes have stored, each with the first one's key."""
        run, ranks = self._node.run, {node: rank for rank, node in enumerate(nodes)}
        listed = run.bucket.items(run.keys.outputs) if nodes else []
        found = (item.key.removeprefix(f"{run.keys.outputs}/").split("/", 1) for item in listed)
        theirs = sorted(((ranks[node], node, key) for node, key in found if node in ranks), reverse=True)
        return {keys.unescape(key): f"{run.keys.outputs}/{node}/{key}" for _, node, key in theirs}

    def give_way(self, copied: Iterable[str], nodes: Sequence[str]) -> None:
        """A lower rank may have stored the same name meanwhile, and its copy may have been overwritten by ours."""
        claimed = self.claimed(nodes)
        for name in claimed.keys() & set(copied):
            with tempfile.TemporaryDirectory(dir=self._node.folder) as scratch:
                self._node.run.bucket.download(claimed[name], path := Path(scratch, "file"))
                with path.open("rb") as file:
                    self.upload(name, file, path.stat().st_size)
