"""`trainctl model`."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from trainctl.cli import options
from trainctl.cli.options import CloudName, Json, WorkspacePath
from trainctl.cli.terminal import number, print_json, print_result, say, table
from trainctl.errors import CloudError

if TYPE_CHECKING:
    from trainctl.api import ModelVersion

app = typer.Typer(help="Keep a run's outputs as numbered versions of a model.", no_args_is_help=True)

Reference = Annotated[str, typer.Argument(metavar="NAME[@VERSION]", help="A number or an alias. Default: the latest.")]
FILES_SHOWN = 20


def _print(model: "ModelVersion", as_json: bool) -> None:
    from trainctl.cli.render import clock, commit
    from trainctl.spec.units import format_bytes

    if as_json:
        print_json(model)
        return
    rows = [
        ("aliases", ", ".join(model.aliases)),
        ("created", f"{clock(model.created)}, by {model.owner}, on {model.account}"),
        ("from", f"{model.path} of {model.run}"),
        ("commit", model.git and commit(**model.git)),
        ("metrics", ", ".join(f"{name} {number(value)}" for name, value in model.metrics.items())),
        *model.metadata.items(),
        *(("file", f"{file['path']} ({format_bytes(file['size'])})") for file in model.files[:FILES_SHOWN]),
    ]
    if len(model.files) > FILES_SHOWN:
        rows.append(("", f"and {len(model.files) - FILES_SHOWN:,} more"))
    say(f"{model.name}@{model.version}", bold=True)
    say(table([row for row in rows if row[1]], "  "))


@app.command()
def register(
    run: Annotated[str, typer.Argument(metavar="RUN", help="A run, a trial, or a sweep for its best trial.")],
    path: Annotated[str, typer.Argument(metavar="PATH", help="A file or folder of its outputs, or '.' for all.")],
    name: Annotated[str, typer.Option("--name", metavar="NAME", help="The model that gets a new version.")],
    alias: Annotated[list[str] | None, typer.Option(metavar="NAME", help="Such as production. Repeatable.")] = None,
    meta: Annotated[list[str] | None, typer.Option(metavar="KEY=VALUE", help="Metadata. Repeatable.")] = None,
    cloud: CloudName = None,
    workspace: WorkspacePath = None,
    as_json: Json = False,
) -> None:
    """Copy a run's files into a new version of a model."""
    models, metadata = options.client(workspace, cloud).models, options.pairs("--meta", meta)
    _print(models.register(run, path, name, aliases=alias or (), metadata=metadata), as_json)


@app.command()
def ls(
    name: Annotated[str | None, typer.Argument(metavar="[NAME]", help="Only this model's versions.")] = None,
    cloud: CloudName = None,
    workspace: WorkspacePath = None,
    as_json: Json = False,
) -> None:
    """List the team's models and their versions."""
    from trainctl.cli.render import clock
    from trainctl.spec.units import format_bytes

    models = options.client(workspace, cloud).models.list(name)
    if as_json:
        print_json(models)
    elif models:
        rows = [("MODEL", "ALIASES", "CLOUD", "CREATED", "OWNER", "SIZE", "RUN")]
        for model in models:
            made = (clock(model.created), model.owner, format_bytes(model.bytes), model.run)
            rows.append((f"{model.name}@{model.version}", ",".join(model.aliases), model.cloud, *made))
        say(table(rows))
    elif not models.errors:
        say("There is none. Make one with 'trainctl model register RUN PATH --name NAME'.", err=True)
    if models.errors:
        raise typer.Exit(CloudError.exit_code)


@app.command()
def show(model: Reference, cloud: CloudName = None, workspace: WorkspacePath = None, as_json: Json = False) -> None:
    """Show one version, and the run that it came from."""
    _print(options.client(workspace, cloud).models.get(model), as_json)


@app.command()
def download(
    model: Reference,
    into: Annotated[Path, typer.Option("--output", "-o", metavar="DIR", help="The files go straight into this.")],
    cloud: CloudName = None,
    workspace: WorkspacePath = None,
    as_json: Json = False,
) -> None:
    """Copy a version's files into a folder."""
    done = options.client(workspace, cloud).models.download(model, into)
    print_result(done, as_json, f"Downloaded {len(done.files)} file(s) of {done.name}@{done.version} to {into}.")


@app.command()
def alias(
    model: Reference,
    name: Annotated[str, typer.Argument(metavar="ALIAS", help="Such as production.")],
    remove: Annotated[bool, typer.Option("--remove", help="Take it away instead.")] = False,
    cloud: CloudName = None,
    workspace: WorkspacePath = None,
    as_json: Json = False,
) -> None:
    """Point an alias at a version."""
    _print(options.client(workspace, cloud).models.alias(model, name, remove=remove), as_json)
