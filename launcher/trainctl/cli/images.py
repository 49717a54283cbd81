"""`trainctl image`."""

from typing import Annotated

import typer

from trainctl.cli import options
from trainctl.cli.options import DEFAULT_SPEC, CloudName, Json, Sets, SpecPath, WorkspacePath, Yes
from trainctl.cli.terminal import print_json, print_result, say, table
from trainctl.errors import CloudError

app = typer.Typer(help="Manage the disk images that nodes boot from.", no_args_is_help=True)


@app.command()
def ls(cloud: CloudName = None, workspace: WorkspacePath = None, as_json: Json = False) -> None:
    """List the team's images, the newest first."""
    images = options.client(workspace, cloud).images.list()
    if as_json:
        print_json(images)
    elif images:
        fields = ("name", "cloud", "state", "created", "owner", "size_gb", "driver")
        rows = [
            [
                *(image[field] or "" for field in fields),
                image["base"].rpartition("/")[2],
                " ".join(image["packages"])[:60],
            ]
            for image in images
        ]
        say(table([[*map(str.upper, fields), "BASE", "PACKAGES"], *rows]))
    elif not images.errors:
        say("There are no images yet. The first launch in a cloud bakes one, as does 'trainctl image bake'.", err=True)
    if images.errors:
        raise typer.Exit(CloudError.exit_code)


@app.command()
def bake(
    spec: SpecPath = DEFAULT_SPEC,
    cloud: CloudName = None,
    sets: Sets = None,
    workspace: WorkspacePath = None,
    yes: Yes = False,
    as_json: Json = False,
) -> None:
    """Build a spec's boot image before its launch, unless it exists."""
    image = options.client(workspace, cloud, yes).images.bake(spec, set=sets)
    print_result(image, as_json, f"The image {image.name} is ready: {image.id}")


@app.command()
def rm(
    image: Annotated[str, typer.Argument(help="Its name or a unique prefix, from 'image ls'.")],
    cloud: CloudName = None,
    workspace: WorkspacePath = None,
    yes: Yes = False,
    as_json: Json = False,
) -> None:
    """Delete an image. The next launch that needs the image builds it again, from the newest base image."""
    removed = options.client(workspace, cloud, yes).images.remove(image)
    print_result(removed, as_json, f"The image {removed.name} is deleted.")
