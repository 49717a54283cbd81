"""The `trainctl` command."""

import io
import sys
from typing import Annotated

import typer

import trainctl
from trainctl.cli import account, cleanup, control, images, launch, models, runs, specs, sweeps, tracking, workspace
from trainctl.cli.terminal import say
from trainctl.errors import TrainctlError

app = typer.Typer(no_args_is_help=True, pretty_exceptions_enable=False, rich_markup_mode=None)

for command in (
    specs.init,
    specs.validate,
    specs.preview,
    specs.export,
    launch.up,
    launch.run,
    launch.resume,
    runs.ls,
    runs.status,
    runs.wait,
    runs.logs,
    tracking.metrics,
    tracking.compare,
    sweeps.trials,
    runs.download,
    tracking.ui,
    tracking.team,
    control.preempt,
    control.extend,
    cleanup.destroy,
    cleanup.gc,
    account.gpus,
    account.doctor,
    specs.schema,
):
    app.command()(command)
app.command(cls=control.WithCommand)(control.ssh)
app.add_typer(workspace.app, name="workspace")
app.add_typer(images.app, name="image")
app.add_typer(models.app, name="model")


def _version(asked: bool) -> None:
    if asked:
        say(f"trainctl {trainctl.__version__}")
        raise typer.Exit


@app.callback(context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 110})
def _root(
    version: Annotated[
        bool, typer.Option("--version", callback=_version, is_eager=True, help="Print the version.")
    ] = False,
) -> None:
    """Train on GPUs from one spec file, on this machine or in a cloud, and leave nothing running.

    Exit codes: 0 fine, 1 the run did not succeed, 2 bad spec, usage or policy, 3 cloud or storage error,
    130 interrupted.
    """


def main() -> None:
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper):  # a job may print what the locale cannot
            stream.reconfigure(errors="backslashreplace")
    try:
        app(prog_name="trainctl")
    except TrainctlError as error:
        say(str(error), err=True, fg="red")
        sys.exit(error.exit_code)
