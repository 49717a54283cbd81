"""How long a researcher waits for a run on `local`."""

import statistics
import time
from pathlib import Path

from harness import Benchmark, Project, noted, timed

TURNS = 9
"""One more comes first, and fills the caches."""


def rerun(folder: Path) -> tuple[float, float]:
    (project := Project(folder)).spec(name="try", run="bash try.sh", resources={"nodes": 2}, keep_nodes="5m")
    waits = []
    for turn in range(1 + TURNS):
        (project.code / "try.sh").write_text(f"date +%s.%N >> {folder}/began-{turn}")
        began = time.time()
        project.trainctl("up", *(["--on", "try"] if turn else []))
        waits.append(max(noted(folder, f"began-{turn}")) - began)
    project.trainctl("destroy", "--yes")
    return statistics.median(waits[1:]), 2


def empty_run(folder: Path) -> tuple[float, float]:
    (project := Project(folder)).spec(run="true", resources={"nodes": 2})
    return statistics.median([timed(lambda: project.trainctl("up")) for _ in range(1 + TURNS)][1:]), 1


BENCHMARKS = {
    "rerun": Benchmark(rerun, "s from up --on to the script's first line on both nodes, against the goal"),
    "empty-run": Benchmark(empty_run, "s for a whole run of true on two nodes, against the goal"),
}
