"""`trainctl workspace`."""

from typing import TYPE_CHECKING, Annotated, Any

import typer

from trainctl.cli import options
from trainctl.cli.options import CloudName, Json, WorkspacePath, Yes
from trainctl.cli.terminal import print_json, say, table

if TYPE_CHECKING:
    from trainctl.clouds.base import ResourcePlan

app = typer.Typer(help="Manage the bucket, network and identities that runs share.", no_args_is_help=True)


def _print(status: dict[str, Any], as_json: bool) -> None:
    if as_json:
        print_json(status)
    else:
        words = {True: "yes", False: "no"}
        say(table([(name.replace("_", " "), words.get(value, value)) for name, value in status.items()]))


@app.command()
def show(cloud: CloudName = None, workspace: WorkspacePath = None, as_json: Json = False) -> None:
    """Show where the workspace is, and whether it exists."""
    _print(options.client(workspace, cloud).workspace.show(), as_json)


@app.command()
def up(yes: Yes = False, cloud: CloudName = None, workspace: WorkspacePath = None, as_json: Json = False) -> None:
    """Create the workspace, or update it to match the workspace file."""
    from trainctl.cli import review

    def show(resources: "ResourcePlan") -> None:
        say("\n\n".join(review.resource_sections(resources)) + "\n", err=True)

    _print(options.client(workspace, cloud, yes).workspace.up(_review=show), as_json)


@app.command()
def destroy(
    yes: Yes = False,
    purge: Annotated[bool, typer.Option("--purge", help="Delete every run's results too.")] = False,
    cloud: CloudName = None,
    workspace: WorkspacePath = None,
    as_json: Json = False,
) -> None:
    """Remove the workspace. It must have no live runs."""
    _print(options.client(workspace, cloud, yes).workspace.destroy(purge=purge), as_json)
