"""Counts the bucket's requests on the simulated GCP, with a cloud's timings and the tests' fixtures."""

import dataclasses
import json
import os
import re
import statistics
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import pytest

from tests.support.waiting import until
from trainctl.records import codec, keys
from trainctl.records.log import Checkpoint, encode_entry
from trainctl.records.nodes import LogChunk, LogLine
from trainctl.store.bucket import Item
from trainctl.store.checkpoints import CheckpointStore
from trainctl.store.log_packs import LogPacker
from trainctl.store.run import RunStore

FIGURES = Path(os.environ.get("PYTEST_FIGURES", "."), "figures")
ENTRIES, CHUNKS = 40_000, 200_000
SCRIPT = "echo trained > $TRAINCTL_CHECKPOINT_DIR/state; seq 200; sleep 100000"

pytestmark = [pytest.mark.parametrize("cloud", [("gcp",)], indirect=True), pytest.mark.timeout(3600)]


class Direct:
    """The simulated bucket, with no request in between."""

    url = "direct"

    def __init__(self, cloud: Any) -> None:
        self.name = next(name for name in cloud.storage.buckets if not name.endswith("-state"))
        self._storage, self.blobs = cloud.storage, cloud.storage.buckets[self.name]

    def get(self, key: str) -> bytes | None:
        return self.blobs[key].data if key in self.blobs else None

    def put(self, key: str, data: bytes) -> None:
        self._storage.put("user", self.name, key, data, None)

    def create(self, key: str, data: bytes) -> bool:
        self.put(key, data)
        return True

    def delete(self, key: str) -> None:
        del self.blobs[key]

    def items(self, folder: str) -> list[Item]:
        return []


def age(run: RunStore, bucket: Direct) -> None:
    """The log grows under the live agent, which then writes the snapshot itself. The chunks go through its packer."""
    packer, began = LogPacker(run.bucket, run.keys.logs, "earlier"), time.time() - 2 * CHUNKS
    for number in range(1, CHUNKS + 1):
        chunk = codec.encode(LogChunk("vm", (LogLine(began + number, f"step {number}: loss 0.1234", 1),)))
        bucket.put(keys.chunk(run.keys.logs, "earlier", number), chunk)
        packer.add(number, chunk)
        packer.pack()
    history, store = run.replay(), CheckpointStore(run)
    point: Checkpoint = history.checkpoints[-1]
    manifest = store.manifest(point.manifest)
    for slot in range(ENTRIES, history.length, -1):  # the agent sees none until all are there
        is_kept = slot > ENTRIES - 3
        name = store.put_manifest(dataclasses.replace(manifest, round=str(slot))) if is_kept else f"{slot:064}"
        bucket.put(run.keys.slot(slot), encode_entry(dataclasses.replace(point, round=slot, manifest=name)))
    while not bucket.get(run.keys.snapshot):
        time.sleep(1)


def measured(cloud: Any, pattern: str, action: Callable[[], object]) -> tuple[int, float]:
    cloud.events.lines.clear()
    began = time.perf_counter()
    action()
    return len(cloud.events.matching(pattern)), time.perf_counter() - began


def figures_of(user: Any, cloud: Any, is_old: bool) -> dict[str, tuple[float, float]]:
    bucket = Direct(cloud)
    run = RunStore(bucket, user.up("--detach")["id"])  # type: ignore[arg-type]
    until(lambda: run.replay().checkpoints)
    if is_old:
        age(run, bucket)
    requests = rf"\w+ (/storage/v1/b)?/{bucket.name}(/|$)"

    def command(*words: str, turns: int = 5) -> tuple[float, float]:
        taken = [measured(cloud, f"user {requests}", lambda: user.start(*words).finish()) for _ in range(turns)]
        return max(count for count, _ in taken), statistics.median(seconds for _, seconds in taken)

    def replace() -> None:
        cloud.compute.preempt(cloud.compute.vms[0], None)
        until(lambda: len(run.replay().attempts) == 2)

    figures = {"status": command("status"), "ls": command("ls"), "tail": command("logs", "--tail=100")}
    figures["replacement"] = measured(cloud, f"node {requests}", replace)
    return figures | {"destroy": command("destroy", "--yes", turns=1)}


def test_reading(user: Any, cloud: Any) -> None:
    (user.folder / "trainctl.workspace.yaml").unlink()
    user.spec(SCRIPT, zones="us-central1-a")
    FIGURES.write_text(json.dumps({"new": figures_of(user, cloud, False), "old": figures_of(user, cloud, True)}))


def test_steady(user: Any, cloud: Any) -> None:
    (user.folder / "trainctl.workspace.yaml").write_text("timings: {steady: 90s}")
    point = """'{"step": '$n', "loss": 1}'"""
    user.spec(f"for n in $(seq 9999); do echo $n; echo {point} >> $TRAINCTL_METRICS_FILE; sleep 1; done", nodes=4)
    user.up("--detach")
    until(lambda: user.logs("--grep", "10"))
    rates = {}
    for pace in ("at first", "steady"):
        _, seconds = measured(cloud, "", lambda: time.sleep(60))
        lines = cloud.events.matching("node ")
        reads = sum(bool(re.match("node (GET|HEAD) /[^/]+/.", line)) for line in lines)
        rates[pace] = [(len(cloud.events.matching("node (GET|HEAD|PUT)")) - reads) / seconds, reads / seconds]
        time.sleep(30)
    FIGURES.write_text(json.dumps({"rates": rates}))
