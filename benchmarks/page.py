"""How soon the web page shows a long log's hit, a run with many metrics and a long list, in Chromium."""

import functools
import json
import math
import statistics
import tempfile
from collections.abc import Iterator
from pathlib import Path

import psutil
from harness import Benchmark, Project, timed
from tracking import many_runs, one_run, served

from tests.support.chromium import chromium_tab
from trainctl.agent.telemetry.metrics import MetricShipper
from trainctl.records import codec, keys
from trainctl.records.nodes import LogChunk, LogLine
from trainctl.store.run import RunStore

GOAL_SECONDS = 2
TURNS = 3
METRICS, STEPS = 2000, 1000
RUNS = 10_000


def seconds_to_show(url: str, condition: str) -> float:
    """Opens an address in a new browser, and times it until a condition in JavaScript is true."""
    with chromium_tab() as page:

        def show() -> None:
            page.goto(url, wait_until="commit")
            page.wait_for_function(f"() => {condition}", timeout=30_000)

        return timed(show)


def first_views(project: Project, path: str, condition: str) -> Iterator[tuple[float, float]]:
    """Yields the seconds and the server's peak memory in MB, each time with a server that has just started."""
    for _ in range(TURNS):
        with served(project) as url:
            (server,) = (child for child in psutil.Process().children() if "ui" in child.cmdline())
            seconds = seconds_to_show(url + path, condition)
            status = Path(f"/proc/{server.pid}/status").read_text()
        yield seconds, int(status.partition("VmHWM:")[2].split()[0]) / 1000


def write_log(run: RunStore, megabytes: int) -> None:
    """Only the last line has the text that is searched for."""
    lines = (f"step {n}: loss 0.1234, accuracy 0.5678, learning rate 0.0003, ".ljust(99, "x") for n in range(5000))
    chunk = codec.encode(LogChunk("node-0", tuple(LogLine(0, line, 1) for line in lines)))
    last = codec.encode(LogChunk("node-0", (LogLine(0, "CUDA out of memory", 1),)))
    for number, data in enumerate([chunk] * (2 * megabytes) + [last], 1):
        run.bucket.put(keys.chunk(run.keys.logs, "node", number), data)


@functools.cache
def search(megabytes: int) -> tuple[float, float]:
    """Returns the median seconds until the first hit is shown, and the server's peak memory."""
    with tempfile.TemporaryDirectory(prefix="trainctl-bench-") as folder:
        project, run = one_run(Path(folder).resolve())
        write_log(run, megabytes)
        path = f"runs/{run.keys.id}?grep=out+of+memory"
        seconds, peaks = zip(*first_views(project, path, "document.querySelector('.line mark')"), strict=True)
    return statistics.median(seconds), max(peaks)


def many_metrics(folder: Path) -> tuple[float, float]:
    """The run is open when each chart that it shows at first has its curve."""
    project, run = one_run(folder)
    shipper = MetricShipper(run, run.keys.metrics, "node", "node-0", folder, every=10**6)
    names = ["loss", *(f"group{n // 100}/layer{n}" for n in range(1, METRICS))]
    for step in range(STEPS):
        shipper.write([json.dumps({"step": step} | {name: math.sin(step + n) for n, name in enumerate(names)})], 1)
        if step % 10 == 9:
            shipper.flush(0)
    notes = "[...document.querySelectorAll('.metrics figcaption small')]"
    condition = f"{notes}.length > 1 && {notes}.every(note => parseInt(note.textContent.replace(',', '')) >= {STEPS})"
    views = first_views(project, f"runs/{run.keys.id}", condition)
    return statistics.median(seconds for seconds, _ in views), GOAL_SECONDS


def long_list(folder: Path) -> tuple[float, float]:
    condition = f"document.querySelector('.stat strong')?.textContent == '{RUNS:,}'"
    views = first_views(many_runs(folder, RUNS), "", condition)
    return statistics.median(seconds for seconds, _ in views), GOAL_SECONDS


BENCHMARKS = {
    "search": Benchmark(
        lambda folder: (search(1000)[0], GOAL_SECONDS), "s to show a hit at the end of a log of 1 GB, against the goal"
    ),
    "search-memory": Benchmark(
        lambda folder: (search(1000)[1], search(100)[1]), "MB to search a log of 1 GB, against one of 100 MB", 1.2
    ),
    "many-metrics": Benchmark(many_metrics, "s to open a run with 2,000 metrics of 1,000 points, against the goal"),
    "long-list": Benchmark(long_list, "s to open a list of 10,000 cached runs, against the goal"),
}
