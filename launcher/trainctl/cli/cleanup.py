"""Commands that remove runs."""

import dataclasses
from typing import Annotated

import typer

from trainctl.cli import options
from trainctl.cli.options import CloudName, Json, RunName, WorkspacePath, Yes
from trainctl.cli.terminal import confirmation, print_json, say
from trainctl.errors import CloudError


def destroy(
    run: RunName = None,
    yes: Yes = False,
    purge: Annotated[bool, typer.Option("--purge", help="Delete its logs and outputs too.")] = False,
    cloud: CloudName = None,
    workspace: WorkspacePath = None,
    as_json: Json = False,
) -> None:
    """Stop a run and remove what it made. Its results stay."""
    from trainctl.ops.destroy import destroy
    from trainctl.views.summary import summary

    found = destroy(options.directory(workspace, cloud), run, purge, confirmation(yes))
    if as_json:
        print_json(found and summary(found, found.status()))
    elif found is None:
        say("No run had been launched, so there is nothing to destroy.")
    else:
        results = "Its results are deleted." if purge else f"Its results stay in {found.outputs_url}."
        say(f"{found.job.id} ({found.status().state}) has nothing left running. {results}")


def gc(
    dry_run: Annotated[bool, typer.Option("--dry-run", help="Only list it.")] = False,
    everyone: Annotated[bool, typer.Option("--all", "-a", help="The whole team's runs.")] = False,
    cloud: CloudName = None,
    workspace: WorkspacePath = None,
    as_json: Json = False,
) -> None:
    """Remove what ended runs left. Live runs and results are never touched."""
    from trainctl.ops.destroy import collect

    directory = options.directory(workspace, cloud)
    found = collect(directory, everyone, dry_run)
    if as_json:
        print_json([dataclasses.asdict(leftover) | {"removed": not dry_run} for leftover in found])
    else:
        for leftover in found:
            say(f"{'Would clean up' if dry_run else 'Cleaned up'} {leftover.id} on {leftover.cloud}: {leftover.why}.")
        if not found and not directory.failures:
            say("No ended run has anything left." if everyone else "None of your ended runs has anything left.")
    if directory.failures:
        raise typer.Exit(CloudError.exit_code)
