"""Commands that remove runs."""

from typing import Annotated

import typer

from trainctl.cli import options
from trainctl.cli.options import CloudName, Json, RunName, WorkspacePath, Yes
from trainctl.cli.terminal import print_json, say
from trainctl.errors import CloudError, IncompleteDestroy


def destroy(
    run: RunName = None,
    yes: Yes = False,
    purge: Annotated[bool, typer.Option("--purge", help="Delete its logs and outputs too.")] = False,
    cloud: CloudName = None,
    workspace: WorkspacePath = None,
    as_json: Json = False,
) -> None:
    """Stop a run and remove what it made. Its results stay."""
    try:
        status = options.client(workspace, cloud, yes).destroy(run, purge=purge)
    except IncompleteDestroy as error:
        if as_json:
            print_json(error.status)
        raise
    if as_json:
        print_json(status)
    elif status is None:
        say("No run had been launched, so there is nothing to destroy.")
    else:
        results = "Its results are deleted." if purge else f"Its results stay in {status.outputs}."
        say(f"{status.id} ({status.state}) has nothing left running. {results}")


def gc(
    dry_run: Annotated[bool, typer.Option("--dry-run", help="Only list it.")] = False,
    everyone: Annotated[bool, typer.Option("--all", "-a", help="The whole team's runs.")] = False,
    cloud: CloudName = None,
    workspace: WorkspacePath = None,
    as_json: Json = False,
) -> None:
    """Remove the resources that ended runs left behind. Live runs and results are never touched."""
    leftovers = options.client(workspace, cloud).gc(everyone=everyone, dry_run=dry_run)
    if as_json:
        print_json(leftovers)
    else:
        for leftover in leftovers:
            say(f"{'Would clean up' if dry_run else 'Cleaned up'} {leftover.id} on {leftover.cloud}: {leftover.why}.")
        if not leftovers and not leftovers.errors:
            say("No ended run has anything left." if everyone else "None of your ended runs has anything left.")
    if leftovers.errors:
        raise typer.Exit(CloudError.exit_code)
