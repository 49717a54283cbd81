"""Several runs side by side: what differs in their specs and parameters, and what came of each."""

import json
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

from trainctl.reports.summary import Summary, summary
from trainctl.runs.run import Run
from trainctl.store.bucket import in_parallel


@dataclass(frozen=True)
class Comparison:
    """Each list has one value for each run, or None where that run has none."""

    runs: list[Summary]
    differences: dict[str, list[Any]]
    metrics: dict[str, list[Any]]


def without_blanks(spec: dict[str, Any]) -> dict[str, Any]:
    inner = {name: without_blanks(value) if isinstance(value, dict) else value for name, value in spec.items()}
    return {name: value for name, value in inner.items() if value not in (None, [], {})}


def spec_as_written(run: Run) -> dict[str, Any]:
    """A trial's job has its `run` rewritten for bash, so the text is taken from its sweep."""
    return without_blanks(run.job.spec | {"run": run.launch.job.spec.get("run")})


def _flattened(value: Any, path: str = "") -> Iterator[tuple[str, Any]]:
    if isinstance(value, dict):
        for name, inner in value.items():
            yield from _flattened(inner, f"{path}.{name}" if path else name)
    else:
        yield path, value


def _settings(run: Run) -> dict[str, Any]:
    job, params = run.job, run.parameters()
    env = {name: value for name, value in run.launch.job.spec.get("env", {}).items() if name not in params}
    git = job.git and job.git.commit[:12] + (" (dirty)" if job.git.dirty else "")
    settings = {"params": params, **spec_as_written(run), "name": None, "env": env, "git": git, "code": job.code[:12]}
    return dict(_flattened(without_blanks(settings)))


def _columns(rows: Sequence[dict[str, Any]]) -> dict[str, list[Any]]:
    return {name: [row.get(name) for row in rows] for name in dict.fromkeys(name for row in rows for name in row)}


def compare(runs: Sequence[Run]) -> Comparison:
    summaries = in_parallel(lambda run: summary(run, run.status()), runs)
    settings = _columns([_settings(run) for run in runs])
    differing = {name: values for name, values in settings.items() if len(set(map(json.dumps, values))) > 1}
    return Comparison(summaries, differing, _columns([row["metrics"] for row in summaries]))
