"""`trainctl convert`."""

from pathlib import Path
from typing import Annotated

import typer

from trainctl.cli.options import Json
from trainctl.cli.terminal import print_json, say


def convert(
    file: Annotated[Path, typer.Argument(metavar="FILE", help="The other launcher's YAML or JSON file.")],
    as_json: Json = False,
) -> None:
    """Print a spec for a SkyPilot task, a W&B sweep, a Vertex AI job or a DeepSquare workflow."""
    from trainctl.convert import convert_file

    conversion = convert_file(file)
    if as_json:
        print_json(conversion.as_json())
    else:
        typer.echo(conversion.text.encode(), nl=False)  # a spec is UTF-8, whatever the locale
    for note in conversion.notes:
        say(f"note: {note}", err=True)
