"""Commands that read runs."""

import contextlib
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from trainctl.cli import options
from trainctl.cli.options import CloudName, FromCheckpoint, Json, Node, RunName, WorkspacePath
from trainctl.cli.terminal import json_list, print_json, print_result, say
from trainctl.errors import CloudError

if TYPE_CHECKING:
    from trainctl.records.status import Status
    from trainctl.runs.run import Run


def report(run: "Run", status: "Status", as_json: bool, exit_on_failure: bool) -> None:
    """With `exit_on_failure`, exits 1 if the run has ended without success."""
    from trainctl.cli import render
    from trainctl.records.reasons import State
    from trainctl.reports.summary import summary

    if as_json:
        print_json(summary(run, status))
    else:
        render.print_status(run, status)
    if exit_on_failure and status.outcome and status.state is not State.SUCCEEDED:
        raise typer.Exit(1)


def ls(
    everyone: Annotated[bool, typer.Option("--all", "-a", help="The whole team's runs.")] = False,
    owner: Annotated[str | None, typer.Option(metavar="NAME", help="Only this teammate's.")] = None,
    label: Annotated[
        list[str] | None, typer.Option(metavar="KEY=VALUE", help="Only those with it. Repeatable.")
    ] = None,
    cloud: CloudName = None,
    workspace: WorkspacePath = None,
    as_json: Json = False,
) -> None:
    """List your runs, the newest first."""
    from trainctl.cli import render

    labels = options.pairs("--label", label)
    statuses = options.client(workspace, cloud).statuses(everyone=everyone, owner=owner, labels=labels)
    if as_json:
        print_json(statuses)
    elif statuses:
        say(render.runs_table(statuses, owners=everyone or owner is not None))
    elif not statuses.errors:
        say("No run matches." if owner or labels else "There are no runs yet. Start with 'trainctl init'.", err=True)
    if statuses.errors:
        raise typer.Exit(CloudError.exit_code)


def status(
    run: RunName = None, cloud: CloudName = None, workspace: WorkspacePath = None, as_json: Json = False
) -> None:
    """Show how a run is doing."""
    stored = options.client(workspace, cloud).get(run)._stored
    report(stored, stored.status(), as_json, exit_on_failure=False)


def wait(run: RunName = None, cloud: CloudName = None, workspace: WorkspacePath = None, as_json: Json = False) -> None:
    """Wait for a run to end. Exits 0 only if it succeeded."""
    from trainctl.cli.watch import watch

    stored = options.client(workspace, cloud).get(run)._stored
    report(stored, watch(stored, on_line=None), as_json, exit_on_failure=True)


def logs(
    run: RunName = None,
    keep_following: Annotated[bool, typer.Option("--follow", "-f", help="Go on until the run ends.")] = False,
    node: Node = None,
    tail: Annotated[int | None, typer.Option("--tail", "-n", min=0, metavar="N", help="Only the last N lines.")] = None,
    grep: Annotated[str, typer.Option(metavar="TEXT", help="Only the lines that contain this exact text.")] = "",
    attempt: Annotated[int | None, typer.Option(min=0, metavar="N", help="Only this attempt's. 0 is setup.")] = None,
    cloud: CloudName = None,
    workspace: WorkspacePath = None,
    as_json: Json = False,
) -> None:
    """Print what the nodes printed."""
    from trainctl.cli import render
    from trainctl.cli.watch import watch
    from trainctl.reports.lines import Line, LineFilter, lines_so_far

    stored = options.client(workspace, cloud).get(run)._stored
    selection = LineFilter(node, attempt, grep)
    with json_list() if as_json else contextlib.nullcontext() as add:

        def on_line(line: Line) -> None:
            if add:
                add(vars(line))
            else:
                render.print_line(line)

        if keep_following:
            watch(stored, on_line, selection, scores=False, tail=tail)
        else:
            for line in lines_so_far(stored, selection, tail):
                on_line(line)


def download(
    into: Annotated[Path, typer.Option("--output", "-o", metavar="DIR", help="The outputs go straight into this.")],
    run: RunName = None,
    checkpoint: Annotated[bool, typer.Option("--checkpoint", help="The newest whole checkpoint instead.")] = False,
    number: FromCheckpoint = None,
    attempt: Annotated[
        int | None, typer.Option(min=1, metavar="N", help="The outputs as this attempt left them.")
    ] = None,
    node: Node = None,
    cloud: CloudName = None,
    workspace: WorkspacePath = None,
    as_json: Json = False,
) -> None:
    """Copy a run's outputs into a folder."""
    handle = options.client(workspace, cloud).get(run)
    done = handle.download(into, checkpoint=checkpoint, from_checkpoint=number, attempt=attempt, node=node)
    print_result(done, as_json, f"Downloaded {len(done.files)} file(s) to {into}.")
