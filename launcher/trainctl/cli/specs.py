"""Commands that work on a spec and launch nothing."""

from enum import Enum
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from trainctl.cli import options
from trainctl.cli.options import DEFAULT_SPEC, CloudName, Json, Sets, SpecPath, WorkspacePath
from trainctl.cli.terminal import print_json, print_result, say
from trainctl.errors import UsageError

if TYPE_CHECKING:
    from trainctl.launch.preview import Preview


def init(folder: Annotated[Path, typer.Argument(help="Where to write them.")] = Path()) -> None:
    """Write a starter spec and script."""
    from trainctl.launch.init import init

    written = init(folder)
    say(f"Wrote {' and '.join(map(str, written))}. Run it with: trainctl up {written[0]}")


def convert(
    file: Annotated[Path, typer.Argument(metavar="FILE", help="The other launcher's YAML or JSON file.")],
    as_json: Json = False,
) -> None:
    """Print a spec for a SkyPilot task, a W&B sweep, a Vertex AI job or a DeepSquare workflow."""
    from trainctl.convert.conversion import convert_file

    conversion = convert_file(file)
    if as_json:
        print_json(vars(conversion))
    else:
        typer.echo(conversion.text.encode(), nl=False)  # a spec is UTF-8, whatever the locale
    for note in conversion.notes:
        say(f"note: {note}", err=True)


def validate(
    spec: SpecPath = DEFAULT_SPEC,
    cloud: CloudName = None,
    sets: Sets = None,
    workspace: WorkspacePath = None,
    as_json: Json = False,
) -> None:
    """Report every fault in a spec and its workspace file."""
    resolved = options.client(workspace, cloud).validate(spec, set=sets)
    print_result(resolved, as_json, f"{spec} is valid.")


def preview(
    spec: SpecPath = DEFAULT_SPEC,
    cloud: CloudName = None,
    sets: Sets = None,
    workspace: WorkspacePath = None,
    live: Annotated[bool, typer.Option("--live", help="Ask Pulumi's engine what would change in the account.")] = False,
    markdown: Annotated[bool, typer.Option("--markdown", help="Print it for a pull request.")] = False,
    as_json: Json = False,
) -> None:
    """Show a run's cloud resources, permissions and cost. Needs no account."""
    from trainctl.cli import review
    from trainctl.plan import policy

    def show(preview: "Preview") -> None:
        if not as_json:
            say(review.as_markdown(preview) if markdown else review.as_text(preview))

    if markdown and as_json:
        raise UsageError("--markdown and --json each decide the whole output. Give one of them.")
    document = options.client(workspace, cloud, review=show).preview(spec, set=sets, live=live)
    if as_json:
        print_json(document)
    policy.refuse(document.violations)


class Tool(str, Enum):
    PULUMI = "pulumi"
    TERRAFORM = "terraform"


def export(
    to: Annotated[Tool, typer.Option(case_sensitive=False, help="The tool that will apply it.")],
    into: Annotated[Path, typer.Option("--output", "-o", metavar="DIR", help="A new folder, or an earlier export.")],
    spec: SpecPath = DEFAULT_SPEC,
    cloud: CloudName = None,
    sets: Sets = None,
    workspace: WorkspacePath = None,
    existing: Annotated[
        bool, typer.Option("--existing-workspace", help="Use the account's workspace, and make none.")
    ] = False,
    baked: Annotated[
        bool, typer.Option("--baked", help="Boot the image from 'image bake', in the workspace that has it.")
    ] = False,
    as_json: Json = False,
) -> None:
    """Write a Terraform or Pulumi project that starts the run."""
    client = options.client(workspace, cloud)
    written = client.export(spec, to.value, into, set=sets, existing_workspace=existing, baked=baked)
    text = f"Wrote a {to.value.capitalize()} project to {into}. Its README.md says how to apply it."
    print_result(written, as_json, text)


def schema(
    of_workspace: Annotated[bool, typer.Option("--for-workspace", help="That of the workspace file.")] = False,
) -> None:
    """Print the spec's JSON Schema, for an editor."""
    from trainctl.spec.model import Spec
    from trainctl.spec.schema import json_schema
    from trainctl.spec.workspace import Workspace

    print_json(json_schema(Workspace if of_workspace else Spec))
