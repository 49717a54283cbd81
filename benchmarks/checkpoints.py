"""What checkpointing costs, each figure beside its baseline from the same run. docs/performance.md has the method."""

import argparse
import contextlib
import json
import os
import shutil
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any, TypeVar

import psutil

T = TypeVar("T")
HERE, TOOLS = Path(__file__).parent, Path(sys.executable).parent
GIB = 2**30
REPEATS = 3
REST = 15
"""Seconds before each timed write. A VM may write five times faster into memory that was freed a moment ago."""
ENV = os.environ | {"PATH": f"{TOOLS}:{os.environ['PATH']}", "GLOO_SOCKET_IFNAME": "lo", "OMP_NUM_THREADS": "1"}


def until(condition: Callable[[], T | None]) -> T:
    give_up = time.monotonic() + 600
    while not (value := condition()):
        if time.monotonic() > give_up:
            sys.exit("A run did not get as far as it should.")
        time.sleep(0.01)
    return value


def bare(folder: Path, *arguments: str, nodes: int = 1) -> None:
    """One torchrun for each node, as trainctl starts them."""
    cluster = [f"--nnodes={nodes}", "--master-addr=127.0.0.1", "--master-port=29417"]
    commands = (
        ["torchrun", *cluster, f"--node-rank={n}", str(HERE / "job.py"), str(folder), *arguments] for n in range(nodes)
    )
    started = [subprocess.Popen(command, cwd=folder, env=ENV) for command in commands]
    if any(process.wait() for process in started):
        sys.exit("The job failed.")


def noted(folder: Path, name: str) -> list[float]:
    return [float(line) for line in (folder / name).read_text().split()] if (folder / name).exists() else []


class Run:
    def __init__(self, folder: Path) -> None:
        self.folder = folder

    def trainctl(self, *arguments: str) -> None:
        env = ENV | {"TRAINCTL_HOME": str(self.folder / "home")}
        subprocess.run(["trainctl", *arguments], cwd=self.folder / "code", env=env, check=True, capture_output=True)

    def entries(self, kind: str) -> list[dict[str, Any]]:
        paths = sorted(path for path in self.folder.glob("home/bucket/runs/*/log/*") if path.name.isdecimal())
        found = (json.loads(path.read_text()) | {"written": path.stat().st_mtime} for path in paths)
        return [entry for entry in found if entry["kind"] == kind]

    def agent(self, node: int = 0) -> psutil.Process | None:
        for process in psutil.process_iter():
            with contextlib.suppress(psutil.Error):
                mine = process.cwd().startswith(str(self.folder)) and process.cwd().endswith(f"node-{node}")
                if mine and "trainctl.agent.main" in " ".join(process.cmdline()):
                    return process
        return None


@contextlib.contextmanager
def launched(folder: Path, *arguments: str, nodes: int = 1) -> Iterator[Run]:
    (folder / "code").mkdir()
    shutil.copy(HERE / "job.py", folder / "code")
    (run := Run(folder)).trainctl(
        "run", "--detach", f"--node-num={nodes}", f"--script=torchrun job.py {folder} {' '.join(arguments)}"
    )
    try:
        until(lambda: noted(folder, "first-step"))
        yield run
    finally:
        (folder / "stop").touch()
        run.trainctl("destroy", "--yes")


def step_cost(folder: Path) -> tuple[float, float]:
    bare(folder, "step-cost", nodes=2)
    return statistics.mean(noted(folder, "in-step")), 0.05


def stall(folder: Path) -> tuple[float, float]:
    bare(folder, "stall")
    return statistics.median(noted(folder, "ours")[1:]), statistics.median(noted(folder, "torch.save")[1:])


def notice(folder: Path) -> tuple[float, float]:
    data = os.urandom(2**24)
    with launched(folder, "train", str(GIB)) as run:
        time.sleep(REST)
        began = time.monotonic()
        with (folder / "raw").open("wb") as file:
            for _ in range(GIB // len(data)):
                file.write(data)
            file.flush()
            os.fsync(file.fileno())
        raw = time.monotonic() - began
        (folder / "raw").unlink()
        time.sleep(REST)
        agent, began = until(run.agent), time.time()
        agent.terminate()
        return until(lambda: run.entries("checkpoint"))[0]["written"] - began, raw


def memory(folder: Path) -> tuple[float, float]:
    """While it publishes, and while its replacement restores."""
    with launched(folder, "train", str(4 * GIB), "5") as run:

        def peak() -> float:
            status = Path(f"/proc/{until(run.agent).pid}/status").read_text()
            return int(status.partition("VmHWM:")[2].split()[0]) / 1000

        until(lambda: run.entries("checkpoint"))
        publishing = peak()
        run.trainctl("preempt", "--node=0", "--no-notice")
        until(lambda: run.entries("start")[1:])
        return max(publishing, peak()), 300


def recovery(folder: Path) -> tuple[float, float]:
    began = time.time()
    bare(folder, "one-step", nodes=2)
    baseline = noted(folder, "first-step")[0] - began
    (folder / "first-step").unlink()
    with launched(folder, "train", str(2**20), nodes=2) as run:
        run.trainctl("preempt", "--node=1")
        first = until(lambda: noted(folder, "first-step")[1:])[0]
        return first - until(lambda: run.agent(1)).create_time(), baseline


BENCHMARKS: dict[str, tuple[Callable[[Path], tuple[float, float]], str, Callable[[float, float], bool]]] = {
    "step": (step_cost, "s in checkpoint.step(), against a 50 ms step; under 0.01", lambda a, b: a / b < 0.01),
    "stall": (stall, "s of stall for 1 GiB, against torch.save; at most 0.25", lambda a, b: a / b <= 0.25),
    "notice": (
        notice,
        "s from a notice until 1 GiB is safe, against write and fsync; at most 2",
        lambda a, b: a / b <= 2,
    ),
    "memory": (memory, "MB of the agent for 4 GiB, against the goal; under 1", lambda a, b: a < b),
    "recovery": (
        recovery,
        "s from a new node to the first step, against bare torchrun; 2 s more",
        lambda a, b: a - b <= 2,
    ),
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", metavar="NAME", help=f"some of {', '.join(BENCHMARKS)}")
    for name in parser.parse_args().names or BENCHMARKS:
        measure, text, is_met = BENCHMARKS[name]
        pairs = []
        for _ in range(REPEATS if name in ("notice", "recovery") else 1):
            with tempfile.TemporaryDirectory(prefix="trainctl-bench-") as folder:
                pairs.append(measure(Path(folder).resolve()))
        ours, baseline = (statistics.median(column) for column in zip(*pairs, strict=True))
        verdict = "met" if is_met(ours, baseline) else "MISSED"
        print(f"{name:9} {ours:.4g} / {baseline:.4g} = {ours / baseline:.3f}  {verdict:7} {text}", flush=True)


if __name__ == "__main__":
    main()
