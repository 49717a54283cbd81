"""The `trainctl` command."""

import atexit
import gc
import io
import sys
from typing import Annotated

import typer

import trainctl
from trainctl.cli import (
    account,
    cleanup,
    control,
    convert,
    images,
    launch,
    models,
    runs,
    specs,
    sweeps,
    tracking,
    workspace,
)
from trainctl.cli.terminal import say
from trainctl.errors import TrainctlError

COMMANDS = (
    specs.init,
    convert.convert,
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
    control.ssh,
    control.traceback,
    control.preempt,
    control.extend,
    cleanup.destroy,
    cleanup.gc,
    account.gpus,
    account.doctor,
    account.selftest,
    specs.schema,
)
GROUPS = {"workspace": workspace.app, "image": images.app, "model": models.app}


def _version(asked: bool) -> None:
    if asked:
        say(f"trainctl {trainctl.__version__}")
        raise typer.Exit


def _root(
    version: Annotated[
        bool, typer.Option("--version", callback=_version, is_eager=True, help="Print the version.")
    ] = False,
) -> None:
    """Train on GPUs from one spec file, on this machine or in a cloud, and leave nothing running.

    Exit codes: 0 fine, 1 the run did not succeed, 2 bad spec, usage or policy, 3 cloud or storage error,
    130 interrupted.
    """


def make_app(first_word: str = "") -> typer.Typer:
    """If that names a command, the others are left out, since their parsers take time to build."""
    app = typer.Typer(no_args_is_help=True, pretty_exceptions_enable=False, rich_markup_mode=None)
    app.callback(context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 110})(_root)
    named = [command for command in COMMANDS if command.__name__ == first_word]
    for command in named or COMMANDS:
        app.command(cls=control.WithCommand if command in (control.ssh, launch.up) else None)(command)
    for name, group in () if named else GROUPS.items():
        app.add_typer(group, name=name)
    return app


def main() -> None:
    # Imports make many objects and no garbage. Looking for it among them, also at exit, takes a fifth of a start.
    gc.set_threshold(100_000)
    atexit.register(gc.freeze)
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper):  # a job may print what the locale cannot
            stream.reconfigure(errors="backslashreplace")
    try:
        make_app(*sys.argv[1:2])(prog_name="trainctl")
    except TrainctlError as error:
        say(str(error), err=True, fg="red")
        sys.exit(error.exit_code)
