"""Who holds the team's GPUs, and what its runs have cost."""

import time
from collections.abc import Callable, Sequence
from typing import Any

from trainctl.clouds import open_cloud
from trainctl.reports.index import all_summaries
from trainctl.reports.summary import Summary, moment
from trainctl.runs.finder import RunFinder


def _spending(runs: Sequence[Summary], name_of: Callable[[Summary], str | None]) -> list[dict[str, Any]]:
    """Runs with the same name, such as an owner or a label's value, are added up. None is for those without one."""
    groups: dict[str | None, list[Summary]] = {}
    for run in runs:
        groups.setdefault(name_of(run), []).append(run)
    totals: list[dict[str, Any]] = [
        {
            "name": name,
            "runs": len(group),
            "gpu_hours": round(sum(run["gpu_hours"] for run in group), 2),
            "cost_usd": round(sum(run["cost_usd"] or 0 for run in group), 2),
            "unpriced": sum(run["cost_usd"] is None for run in group),  # these runs are missing from the cost
        }
        for name, group in groups.items()
    ]
    return sorted(totals, key=lambda total: (-total["cost_usd"], -total["runs"]))


def _is_live(run: Summary) -> bool:
    return not run["ended"] or bool(run["kept_until"])


def team(finder: RunFinder, within: float | None) -> dict[str, Any]:
    """Costs are the whole costs of the runs that were live `within` so many seconds."""
    runs, workspace, gpus = all_summaries(finder, everyone=True), finder.workspace, []
    for cloud in sorted({run["cloud"] for run in runs} | set(workspace.clouds)):
        live = [run for run in reversed(runs) if run["cloud"] == cloud and _is_live(run)]
        holders = [run for run in live if run["gpus_held"]]  # a run that waits in the cloud holds its GPUs
        queued = [run for run in live if run["waiting"] and run["waiting"]["for"] in ("team_quota", "run")]
        quota = open_cloud(cloud, workspace).policy.max_gpus
        in_use = sum(run["gpus_held"] for run in holders)
        gpus.append({"cloud": cloud, "in_use": in_use, "quota": quota, "holders": holders, "queued": queued})
    since = moment(max(0, time.time() - within)) if within else ""
    counted = [run for run in runs if _is_live(run) or run["ended"] >= since]
    labels = sorted({label for run in counted for label in run["labels"]})
    by_label = {label: _spending(counted, lambda run: run["labels"].get(label)) for label in labels}  # noqa: B023
    return {"gpus": gpus, "owners": _spending(counted, lambda run: str(run["owner"])), "labels": by_label}
