"""What trainctl adds: to a command's start, to a run, and to training."""

import functools
import os
import random
import shutil
import signal
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from harness import HERE, Benchmark, Project, noted, on_simulated_cloud, timed, torchruns, until, with_a_clouds_timings

from trainctl.clouds.local.group import MARKER
from trainctl.packaging import workdir
from trainctl.store import bundle
from trainctl.system import processes

REPOSITORY = HERE.parent
SKY = REPOSITORY / ".tools/skypilot/bin/sky"
OFFLINE = str(REPOSITORY / "scripts/loopback-only")
FLOOR = [sys.executable, "-c", "import typer, yaml; from pydantic import BaseModel"]


def in_turns(folder: Path, ours: list[str], theirs: list[str], turns: int = 15) -> tuple[float, float]:
    project = Project(folder)
    project.spec(run="torchrun train.py", resources={"nodes": 2, "gpus": "t4"})
    env = project.env | {"HOME": str(folder), "SKYPILOT_DISABLE_USAGE_COLLECTION": "1"}

    def once(command: list[str]) -> float:
        return timed(lambda: subprocess.run(command, cwd=project.code, env=env, check=True, capture_output=True))

    pairs = [(once(ours), once(theirs)) for _ in range(1 + turns)][1:]
    return statistics.median(pair[0] for pair in pairs), statistics.median(pair[1] for pair in pairs)


def against_sky(folder: Path, arguments: list[str]) -> tuple[float, float]:
    """Both run with no network, and the time that this takes to arrange is taken off."""
    ours, theirs = in_turns(folder, [OFFLINE, "trainctl", *arguments], [OFFLINE, str(SKY), "--help"], 5)
    arranging = min(in_turns(folder, [OFFLINE, "true"], [OFFLINE, "true"], 3))
    return ours - arranging, theirs - arranging


def preview(folder: Path, cloud: str) -> tuple[float, float]:
    """The baseline imports exactly the modules of Pulumi's that the preview has loaded. A lazy one loads when used."""
    (project := Project(folder)).spec(run="torchrun train.py", resources={"nodes": 2, "gpus": "t4"})
    loaded = "(name for name, one in sys.modules.items() if name.startswith('pulumi') and type(one) is type(sys))"
    script = f"import atexit, sys; atexit.register(lambda: print(*{loaded})); import trainctl.__main__"
    command = [sys.executable, "-c", script, "preview", "--cloud", cloud]
    done = subprocess.run(command, cwd=project.code, env=project.env, capture_output=True, text=True, check=True)
    names = sorted(done.stdout.splitlines()[-1].split())
    imports = f"import importlib\nfor name in {names}: dir(importlib.import_module(name))"
    return in_turns(folder, ["trainctl", "preview", "--cloud", cloud], [sys.executable, "-c", imports], 7)


def whole_run(folder: Path) -> tuple[float, float]:
    shutil.copytree(REPOSITORY / "stacks/digits", (project := Project(folder)).code, dirs_exist_ok=True)
    return timed(lambda: project.trainctl("up")), timed(lambda: torchruns(project.code, 2, "train.py", "--epochs=30"))


def throughput(folder: Path) -> tuple[float, float]:
    """The machine's speed drifts by far more than 1%, so the two sides take short turns, each frozen in the other's."""
    shutil.copy(HERE / "job.py", (project := with_a_clouds_timings(folder)).code)
    (ours := folder / "ours").mkdir()
    (theirs := folder / "theirs").mkdir()
    project.spec(run=f"torchrun job.py {ours} throughput")
    project.trainctl("up", "--detach")
    command = ["torchrun", "--master-port=29417", "job.py", str(theirs), "throughput"]
    with subprocess.Popen(
        command, cwd=project.code, env=project.env | {"BARE": str(folder)}, stdout=subprocess.DEVNULL
    ):
        until(lambda: noted(ours, "warm") and noted(theirs, "warm"))
        group = str(next(project.home.glob("local/*/")))
        sides = [processes.marked(MARKER, group), processes.marked("BARE", str(folder))]
        while not (noted(ours, "step") and noted(theirs, "step")):
            processes.send(sides[0], signal.SIGSTOP)
            processes.send(sides[1], signal.SIGCONT)
            (folder / "go").touch()
            time.sleep(0.5)
            sides.reverse()
        processes.send(sides[0] | sides[1], signal.SIGCONT)
    project.trainctl("wait")
    return noted(ours, "step")[0], noted(theirs, "step")[0]


@functools.cache
def _idle() -> tuple[float, float]:
    with tempfile.TemporaryDirectory() as folder:
        (project := with_a_clouds_timings(Path(folder).resolve())).spec(run="sleep 1000")
        project.trainctl("up", "--detach")
        until(lambda: project.entries("start"))
        time.sleep(5)
        agent = until(project.agent)
        agent.cpu_percent()
        time.sleep(60)
        usage = agent.cpu_percent(), agent.memory_info().rss / 1e6
        project.trainctl("destroy", "--yes")
    return usage


def packing(folder: Path) -> tuple[float, float]:
    chance, code = random.Random(0), folder / "code"
    text = "".join(path.read_text() for path in sorted(Path(os.__file__).parent.glob("*.py")))
    for number in range(50_000):
        (path := code / f"{number % 500}" / f"{number}.py").parent.mkdir(parents=True, exist_ok=True)
        path.write_text(text[(start := chance.randrange(len(text) - 4000)) : start + chance.randrange(4000)])

    def ours() -> None:
        with (folder / "ours").open("wb") as file:
            bundle.pack(code, workdir.select(code).sizes, file)

    command = ["tar", "--use-compress-program=gzip -1", "-cf", str(folder / "theirs"), "-C", str(code), "."]
    pairs = [(timed(ours), timed(lambda: subprocess.run(command, check=True))) for _ in range(3)]
    return statistics.median(pair[0] for pair in pairs), statistics.median(pair[1] for pair in pairs)


def to_deletion(folder: Path) -> tuple[float, float]:
    on_simulated_cloud(folder, "deletion.py")
    return max(noted(folder, "seconds")), 3


BENCHMARKS = {
    "help": Benchmark(
        lambda folder: in_turns(folder, ["trainctl", "--help"], FLOOR),
        "s for --help, against importing typer, pydantic and yaml",
        2,
    ),
    "validate": Benchmark(
        lambda folder: in_turns(folder, ["trainctl", "validate", "--cloud=gcp"], FLOOR),
        "s for validate, against the same",
        2,
    ),
    "help-sky": Benchmark(lambda folder: against_sky(folder, ["--help"]), "s for --help, against sky --help", 0.2),
    "validate-sky": Benchmark(
        lambda folder: against_sky(folder, ["validate", "--cloud=gcp"]), "s for validate, against sky --help", 0.2
    ),
    "preview-gcp": Benchmark(lambda folder: preview(folder, "gcp"), "s for preview, against importing Pulumi", 1.3),
    "preview-azure": Benchmark(lambda folder: preview(folder, "azure"), "s for preview, against importing Pulumi", 1.3),
    "up": Benchmark(whole_run, "s for a whole run on two nodes, against two bare torchruns", 1.3, repeats=3),
    "throughput": Benchmark(throughput, "s for a step under the agent, against bare torchrun", 1.01, repeats=5),
    "idle-cpu": Benchmark(lambda folder: (_idle()[0], 1), "% of a core for an idle agent, against the goal"),
    "idle-memory": Benchmark(lambda folder: (_idle()[1], 80), "MB of an idle agent, against the goal"),
    "deletion": Benchmark(to_deletion, "s from the last rank's exit to the delete call, against the goal"),
    "packing": Benchmark(packing, "s to pack 50,000 files, against tar with the same compression", 3),
}
