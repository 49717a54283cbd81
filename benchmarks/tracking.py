"""Logging a point, and reading many runs, points and lines."""

import contextlib
import dataclasses
import json
import math
import os
import statistics
import subprocess
import time
import urllib.request
from collections.abc import Iterator
from pathlib import Path
from unittest import mock

from harness import Benchmark, Project, timed

import trainctl
from trainctl.agent.telemetry.metrics import MetricShipper
from trainctl.records import codec, keys
from trainctl.records.nodes import LogChunk, LogLine
from trainctl.store.bucket import Bucket
from trainctl.store.run import RunStore


def log_call(folder: Path) -> tuple[float, float]:
    def log_many() -> None:
        for step in range(100_000):
            trainctl.log({"loss": 1 / (1 + step), "accuracy": 0.5}, step=step)

    with mock.patch.dict(os.environ, TRAINCTL_METRICS_FILE=str(folder / "metrics")):
        return 10 * timed(log_many), 20


def one_run(folder: Path) -> tuple[Project, RunStore]:
    (project := Project(folder)).spec(run="""echo '{"step": -1, "loss": 1}' >> $TRAINCTL_METRICS_FILE""")
    return project, RunStore(Bucket.folder(project.home / "bucket"), json.loads(project.trainctl("up", "--json"))["id"])


def many_runs(folder: Path, count: int = 1000) -> Project:
    """Copies of a real one."""
    project, first = one_run(folder)
    job, launch = first.job(), next(project.home.glob("launches/*"))
    assert job
    files = {
        item.key.removeprefix(first.keys.root): first.bucket.get(item.key)
        for item in first.bucket.items(first.keys.root)
    }
    for number in range(count - 1):
        copy = RunStore(first.bucket, f"copy-{number:08}")
        for key, data in files.items():
            copy.bucket.put(copy.keys.root + key, data or b"")
        copy.put_job(dataclasses.replace(job, id=copy.keys.id))
        launch.with_stem(copy.keys.id).write_text(launch.read_text().replace(job.id, copy.keys.id))
    print(f"{'':13} the first ls, which fills the cache: {timed(lambda: project.trainctl('ls')):.2f} s")
    return project


@contextlib.contextmanager
def served(project: Project) -> Iterator[str]:
    with subprocess.Popen(["trainctl", "ui", "--port=0"], env=project.env, stdout=subprocess.PIPE, text=True) as server:
        assert server.stdout
        try:
            yield server.stdout.readline().split()[1]
        finally:
            server.kill()


def fetched(url: str) -> dict[str, list[dict[str, list[list[float]]]]]:
    with urllib.request.build_opener(urllib.request.ProxyHandler({})).open(url) as reply:
        return dict(json.load(reply))


def listing(folder: Path) -> tuple[float, float]:
    project = many_runs(folder)
    with served(project) as url:
        assert len(fetched(f"{url}api/runs")["runs"]) == 1000
        page = statistics.median(timed(lambda: fetched(f"{url}api/runs")) for _ in range(5))
    print(f"{'':13} the page's list of runs: {page:.2f} s")
    return max(page, statistics.median(timed(lambda: project.trainctl("ls")) for _ in range(5))), 1


def million_points(folder: Path) -> tuple[float, float]:
    """Sent as an agent would at 10 points a second, which takes 28 hours."""
    project, run = one_run(folder)
    shipper, spike = MetricShipper(run, run.keys.metrics, "node", "node-0", folder, every=10**6), 777_777
    for first in range(0, 10**6, 60):
        steps = range(first, min(first + 60, 10**6))
        shipper.write([json.dumps({"step": n, "loss": 99 if n == spike else math.sin(n / 1e4)}) for n in steps], 1)
        shipper.flush(0)
    with served(project) as url:
        began = time.perf_counter()
        (curve,) = fetched(f"{url}api/runs/{run.keys.id}/curves")["curves"]
        seconds = time.perf_counter() - began
    assert [spike, 99] in curve["points"]
    return seconds, 2


def long_log(folder: Path) -> tuple[float, float]:
    project, run = one_run(folder)
    chunk = codec.encode(LogChunk("node-0", tuple(LogLine(0, f"{n:04}" + "x" * 495, 1) for n in range(1000))))

    def peak(megabytes: int) -> float:
        for number in range(2 * megabytes):
            run.bucket.put(keys.chunk(run.keys.logs, "node", 1 + number), chunk)
        report = folder / "peak"
        script = f"""
import atexit, pathlib
atexit.register(lambda: pathlib.Path({str(report)!r}).write_text(pathlib.Path("/proc/self/status").read_text()))
import trainctl.__main__"""
        subprocess.run(
            ["python", "-c", script, "logs", "-f", run.keys.id], env=project.env, stdout=subprocess.DEVNULL, check=True
        )
        return int(report.read_text().partition("VmHWM:")[2].split()[0]) / 1000

    short = peak(100)
    return peak(1000), short


BENCHMARKS = {
    "log-call": Benchmark(log_call, "µs in trainctl.log, against the goal"),
    "ls": Benchmark(listing, "s for ls or the page's list with 1,000 runs, against the goal"),
    "curve": Benchmark(million_points, "s to open a million points, against the goal"),
    "long-log": Benchmark(long_log, "MB to follow a log of 1 GB, against one of 100 MB", 1.2),
}
