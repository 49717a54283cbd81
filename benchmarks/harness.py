"""What the benchmarks share."""

import contextlib
import dataclasses
import json
import os
import subprocess
import sys
import time
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any, TypeVar

import psutil

from trainctl.records.timings import Timings

T = TypeVar("T")
HERE, TOOLS = Path(__file__).parent, Path(sys.executable).parent
GIB = 2**30
ENV = os.environ | {"PATH": f"{TOOLS}:{os.environ['PATH']}", "GLOO_SOCKET_IFNAME": "lo", "OMP_NUM_THREADS": "1"}
ENV.pop("PYTHONDONTWRITEBYTECODE", None)  # an installed trainctl has its bytecode, as the baselines do


@dataclass(frozen=True)
class Benchmark:
    measure: Callable[[Path], tuple[float, float]]
    """Given an empty folder, it returns our figure and the baseline's."""
    text: str
    most: float = 1
    """The goal for their ratio."""
    allowance: float = 0
    """By how much our figure may exceed that."""
    repeats: int = 1


def until(condition: Callable[[], T | None], every: float = 0.01) -> T:
    give_up = time.monotonic() + 600
    while not (value := condition()):
        if time.monotonic() > give_up:
            sys.exit("A run did not get as far as it should.")
        time.sleep(every)
    return value


def timed(function: Callable[[], object]) -> float:
    began = time.perf_counter()
    function()
    return time.perf_counter() - began


def noted(folder: Path, name: str) -> list[float]:
    return [float(line) for line in (folder / name).read_text().split()] if (folder / name).exists() else []


def torchruns(folder: Path, nodes: int, *script: str) -> None:
    """One for each node, as trainctl starts them."""
    cluster = [f"--nnodes={nodes}", "--master-addr=127.0.0.1", "--master-port=29417"]
    commands = (["torchrun", *cluster, f"--node-rank={n}", *script] for n in range(nodes))
    started = [subprocess.Popen(command, cwd=folder, env=ENV, stdout=subprocess.DEVNULL) for command in commands]
    if any(process.wait() for process in started):
        sys.exit("The job failed.")


class Project:
    """A folder of code, and a home of its own."""

    def __init__(self, folder: Path) -> None:
        self.folder, self.code, self.home = folder, folder / "code", folder / "home"
        self.code.mkdir(parents=True, exist_ok=True)
        self.env = ENV | {"TRAINCTL_HOME": str(self.home), "TRAINCTL_OWNER": "bench"}

    def spec(self, **fields: Any) -> None:
        (self.code / "spec.yaml").write_text(json.dumps(fields))

    def trainctl(self, *arguments: str) -> str:
        done = subprocess.run(["trainctl", *arguments], cwd=self.code, env=self.env, capture_output=True, text=True)
        if done.returncode:
            sys.exit(f"trainctl {' '.join(arguments)} failed:\n{done.stdout[-2000:]}{done.stderr[-2000:]}")
        return done.stdout

    def entries(self, kind: str) -> list[dict[str, Any]]:
        paths = sorted(path for path in self.home.glob("bucket/runs/*/log/*") if path.name.isdecimal())
        entries = (json.loads(path.read_text()) | {"written": path.stat().st_mtime} for path in paths)
        return [entry for entry in entries if entry["kind"] == kind]

    def agent(self, node: int = 0) -> psutil.Process | None:
        for process in psutil.process_iter():
            with contextlib.suppress(psutil.Error):
                mine = process.cwd().startswith(str(self.folder)) and process.cwd().endswith(f"node-{node}")
                if mine and "trainctl.agent.main" in " ".join(process.cmdline()):
                    return process
        return None


def with_a_clouds_timings(folder: Path) -> Project:
    timings = "".join(f"  {name}: {seconds:g}s\n" for name, seconds in dataclasses.asdict(Timings()).items())
    ((project := Project(folder)).code / "trainctl.workspace.yaml").write_text(f"timings:\n{timings}")
    return project


def on_simulated_cloud(folder: Path, test: str) -> None:
    """The simulated cloud is the tests', so pytest sets it up. The test writes its figures into the folder."""
    pytest = [
        f"{HERE.parent}/scripts/loopback-only",
        "pytest",
        "-q",
        "-p",
        "tests.conftest",
        f"--rootdir={HERE.parent}",
    ]
    env = Project(folder).env | {"PYTEST_FIGURES": str(folder)}
    done = subprocess.run([*pytest, f"{HERE}/{test}"], cwd=HERE.parent, env=env, capture_output=True, text=True)
    if done.returncode:
        sys.exit(done.stdout[-5000:])
