"""Who holds the team's GPUs, and what its runs have cost."""

import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass

from trainctl.clouds import open_cloud
from trainctl.reports.index import all_summaries
from trainctl.reports.summary import Summary, moment
from trainctl.runs.finder import RunFinder


@dataclass(frozen=True)
class GpuUse:
    cloud: str
    in_use: int
    quota: int | None
    holders: list[Summary]
    queued: list[Summary]


@dataclass(frozen=True)
class Spending:
    name: str | None
    """An owner or a label's value. None is for the runs without that label."""
    runs: int
    gpu_hours: float
    cost_usd: float
    unpriced: int
    """How many of the runs are missing from the cost."""


@dataclass(frozen=True)
class Team:
    gpus: list[GpuUse]
    owners: list[Spending]
    labels: dict[str, list[Spending]]


def _spending(runs: Sequence[Summary], name_of: Callable[[Summary], str | None]) -> list[Spending]:
    groups: dict[str | None, list[Summary]] = {}
    for run in runs:
        groups.setdefault(name_of(run), []).append(run)
    totals = (
        Spending(
            name,
            len(group),
            round(sum(run["gpu_hours"] for run in group), 2),
            round(sum(run["cost_usd"] or 0 for run in group), 2),
            sum(run["cost_usd"] is None for run in group),
        )
        for name, group in groups.items()
    )
    return sorted(totals, key=lambda total: (-total.cost_usd, -total.runs))


def _is_live(run: Summary) -> bool:
    return not run["ended"] or bool(run["kept_until"])


def team(finder: RunFinder, within: float | None) -> Team:
    """Costs are the whole costs of the runs that were live `within` so many seconds."""
    runs, workspace, gpus = all_summaries(finder, everyone=True), finder.workspace, []
    for cloud in sorted({run["cloud"] for run in runs} | set(workspace.clouds)):
        live = [run for run in reversed(runs) if run["cloud"] == cloud and _is_live(run)]
        holders = [run for run in live if run["gpus_held"]]  # a run that waits in the cloud holds its GPUs
        queued = [run for run in live if run["waiting"] and run["waiting"]["for"] in ("team_quota", "run")]
        quota = open_cloud(cloud, workspace).policy.max_gpus
        gpus.append(GpuUse(cloud, sum(run["gpus_held"] for run in holders), quota, holders, queued))
    since = moment(max(0, time.time() - within)) if within else ""
    counted = [run for run in runs if _is_live(run) or run["ended"] >= since]
    labels = sorted({label for run in counted for label in run["labels"]})
    by_label = {label: _spending(counted, lambda run: run["labels"].get(label)) for label in labels}  # noqa: B023
    return Team(gpus, _spending(counted, lambda run: str(run["owner"])), by_label)
