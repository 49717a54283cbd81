"""Commands that show what runs have measured and cost."""

import dataclasses
import json
import sys
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from trainctl.cli import options
from trainctl.cli.options import CloudName, Json, Node, RunName, WorkspacePath, Yes
from trainctl.cli.terminal import Terminal, escape_control, json_list, number, print_json, say, table
from trainctl.errors import CloudError, UsageError

if TYPE_CHECKING:
    from trainctl.api import Result


def metrics(
    run: RunName = None,
    names: Annotated[
        list[str] | None, typer.Option("--name", metavar="NAME", help="Only this one; * is a wildcard. Repeatable.")
    ] = None,
    system: Annotated[bool, typer.Option("--system", help="The use of GPUs, CPU, memory and disk instead.")] = False,
    node: Node = None,
    as_csv: Annotated[bool, typer.Option("--csv", help="Print every point as CSV.")] = False,
    cloud: CloudName = None,
    workspace: WorkspacePath = None,
    as_json: Json = False,
) -> None:
    """Draw the curves that the job has logged."""
    from trainctl.records.metrics import as_number
    from trainctl.reports.tables import csv_lines

    if as_csv and as_json:
        raise UsageError("--csv and --json each decide the whole output. Give one of them.")
    curves = options.client(workspace, cloud).get(run)._curves(names or (), system, node)
    if as_json:
        with json_list() as add:
            for curve in curves:
                for step, value in curve.points():
                    add({"name": curve.name, "step": step, "value": as_number(value)})
    elif as_csv:
        sys.stdout.writelines(
            csv_lines(dataclasses.replace(curve, name=escape_control(curve.name)) for curve in curves)
        )
    elif curves:
        from trainctl.cli.plots import plot

        say("\n\n".join(plot(curve, "seconds" if system else "step") for curve in curves))
    elif system:
        say("The machines have not been measured. That begins some seconds after the command does.", err=True)
    else:
        say("There are no points. A job calls trainctl.log, or appends to $TRAINCTL_METRICS_FILE.", err=True)


def compare(
    runs: Annotated[list[str], typer.Argument(metavar="RUN...", help="Two or more runs or trials.")],
    cloud: CloudName = None,
    workspace: WorkspacePath = None,
    as_json: Json = False,
) -> None:
    """Show what differs between runs, beside their results."""
    from trainctl.cli.render import dollars, elapsed

    def shown(value: object) -> str:
        text = "-" if value is None else number(value) if isinstance(value, str | float) else json.dumps(value)
        return text.strip()

    compared = options.client(workspace, cloud).compare(runs)
    if as_json:
        print_json(compared)
        return
    results = {
        "": [run["id"] for run in compared.runs],
        "state": [run["state"] for run in compared.runs],
        "time": [elapsed(run["seconds"]) for run in compared.runs],
        "cost": [dollars(run["cost_usd"]) for run in compared.runs],
        "step": [run["step"] for run in compared.runs],
    }
    blank = [[""] * (1 + len(runs))]
    sections = [
        [[name, *map(shown, row)] for name, row in part.items()]
        for part in (results, compared.metrics, compared.differences)
    ]
    say(table(sections[0] + sections[1] + blank + sections[2]).rstrip())
    if not compared.differences and len(runs) > 1:
        say("\nTheir specs, parameters and code are the same.")


def trials(
    run: RunName = None,
    export: Annotated[
        Path | None, typer.Option(metavar="FILE", help="Write the study for Optuna: SQLite if it ends in .db.")
    ] = None,
    yes: Yes = False,
    cloud: CloudName = None,
    workspace: WorkspacePath = None,
    as_json: Json = False,
) -> None:
    """List a sweep's trials."""
    from trainctl.cli import scoreboard
    from trainctl.reports.summary import study_of

    handle = options.client(workspace, cloud, yes).get(run)
    if export:
        Terminal().note(f"Wrote the study. Open it with: optuna-dashboard {handle.export_study(export)}")
    if as_json:
        print_json(handle.trials())
        return
    study = study_of(handle._stored)
    if not study.trials:
        say("It was purged." if handle._stored.launch.is_purged() else "No trial has begun.", err=True)
    elif not export:
        say(f"{scoreboard.trials_table(study, study.trials)}\n\n{scoreboard.standing(study)}")


def team(
    since: Annotated[str | None, typer.Option(metavar="DURATION", help="Only runs live in the last 30d, say.")] = None,
    cloud: CloudName = None,
    workspace: WorkspacePath = None,
    as_json: Json = False,
) -> None:
    """Show who holds the team's GPUs, and the cost for each owner and label."""
    report = options.client(workspace, cloud).team(since=since)
    if as_json:
        print_json(report)
    elif report.gpus:
        _print_team(report)
    else:
        say("There are no runs yet.", err=True)
    if report.errors:
        raise typer.Exit(CloudError.exit_code)


def _held_as(run: dict[str, Any]) -> str:
    return "nodes kept" if run["kept_until"] else str(run["state"])


def _print_team(report: "Result") -> None:
    from trainctl.cli.render import dollars

    for use in report.gpus:
        of_quota = "" if use["quota"] is None else f" of {use['quota']}"
        say(f"{use['cloud']}: {use['in_use']}{of_quota} GPUs in use", bold=True)
        runs = use["holders"] + use["queued"]
        rows = [(run["id"], run["owner"], run["gpus_held"] or run["gpus"], _held_as(run)) for run in runs]
        say(table(rows, "  ") + "\n" if rows else "")
    for head, groups in [("OWNER", report.owners), *report.labels.items()] if report.owners else ():
        rows = [(head, "RUNS", "GPU HOURS", "COST")]
        for group in groups:
            unknown = f" and {group['unpriced']} unknown" if group["unpriced"] else ""
            cost = dollars(group["cost_usd"]) + unknown
            rows.append((group["name"] or "(none)", group["runs"], group["gpu_hours"], cost))
        say(table(rows) + "\n")


def ui(
    port: Annotated[
        int | None, typer.Option(min=0, max=65535, metavar="N", help="Default: 8780, or a free one.")
    ] = None,
    cloud: CloudName = None,
    workspace: WorkspacePath = None,
) -> None:
    """Serve the team's runs, sweeps and models as a read-only web page, to this machine alone."""
    from trainctl.web.server import serve

    finder = options.client(workspace, cloud)._context.finder()
    serve(finder, port, lambda url: say(f"Open {url} in a browser. Ctrl-C stops it."))
