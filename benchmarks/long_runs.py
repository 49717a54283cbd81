"""What an old run costs to read and to keep going, and what a sharded restore moves."""

import functools
import json
import re
import shutil
import tempfile
from pathlib import Path

from harness import HERE, Benchmark, Project, on_simulated_cloud

COMMANDS = ("status", "ls", "tail", "replacement", "destroy")
NODES = 8


@functools.cache
def _figures(test: str) -> dict[str, dict[str, list[float]]]:
    with tempfile.TemporaryDirectory() as folder:
        on_simulated_cloud(Path(folder), f"old_run.py::{test}")
        return dict(json.loads(Path(folder, "figures").read_text()))


def _requests(command: str) -> Benchmark:
    text = f"bucket requests for {command} on an old run, against the goal"
    return Benchmark(lambda folder: (_figures("test_reading")["old"][command][0], 99), text)


def _seconds(command: str) -> Benchmark:
    def measure(folder: Path) -> tuple[float, float]:
        figures = _figures("test_reading")
        return figures["old"][command][1], figures["new"][command][1]

    return Benchmark(measure, f"s for {command} on an old run, against a new one", 2)


def steady(folder: Path) -> tuple[float, float]:
    """Both figures are in US dollars a day at GCS's prices, where a write or a listing costs 12.5 reads."""
    per_day = {
        pace: (writes * 5e-6 + reads * 4e-7) * 86400
        for pace, (writes, reads) in _figures("test_steady")["rates"].items()
    }
    return per_day["steady"], per_day["at first"]


def sharded_restore(folder: Path) -> tuple[float, float]:
    """Every node is new, so all that it has at its start was fetched."""
    script = 'echo "moved $(du -sb $TRAINCTL_CHECKPOINT_DIR | cut -f1)"; torchrun sharded_job.py'
    (project := Project(folder)).spec(run=script, resources={"nodes": NODES})
    shutil.copy(HERE / "sharded_job.py", project.code)
    size = json.loads(project.trainctl("up", "--json"))["checkpoints"][0]["bytes"]
    project.trainctl("resume")
    log = project.trainctl("logs")
    assert log.count("restored the same weights") == NODES
    return sum(map(int, re.findall(r"moved (\d+)", log))) / 1e6, size / 1e6


BENCHMARKS = {
    **{f"old-{command}": _requests(command) for command in COMMANDS},
    **{f"old-{command}-time": _seconds(command) for command in COMMANDS},
    "steady": Benchmark(steady, "dollars a day in requests of four steady nodes, against their first minutes"),
    "sharded": Benchmark(sharded_restore, "MB that 8 nodes move to restore, against the checkpoint's size", 1.5),
}
