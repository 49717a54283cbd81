"""The `trainctl` command."""

import atexit
import gc
import io
import sys
from collections.abc import Callable
from typing import Annotated, Any

import typer
from typer.core import TyperGroup

import trainctl
from trainctl.cli import account, cleanup, control, images, launch, models, runs, specs, tracking, workspace
from trainctl.cli.terminal import say
from trainctl.errors import TrainctlError

COMMANDS_BY_TASK: dict[str, tuple[Callable[..., None], ...]] = {
    "Prepare a run": (specs.init, specs.convert, specs.validate, specs.preview, account.gpus, specs.schema),
    "Launch": (launch.up, launch.run, launch.resume),
    "Follow a run": (runs.ls, runs.status, runs.logs, runs.wait),
    "Get results": (runs.download, tracking.metrics, tracking.compare, tracking.trials, tracking.ui),
    "Work with a live run": (control.ssh, control.traceback, control.extend, control.preempt),
    "Stop and clean up": (cleanup.destroy, cleanup.gc),
    "Manage a cloud account": (account.doctor, account.selftest, tracking.team, specs.export),
}
COMMANDS = {command.__name__: command for commands in COMMANDS_BY_TASK.values() for command in commands}
GROUPS_BY_TASK = {
    "Get results": {"model": models.app},
    "Manage a cloud account": {"workspace": workspace.app, "image": images.app},
}
GROUPS = {name: group for groups in GROUPS_BY_TASK.values() for name, group in groups.items()}


class _Group(TyperGroup):
    """Lists each command with the first paragraph of its help, wrapped. Typer would cut it at the end of the line."""

    def sections(self) -> dict[str, list[str]]:
        return {"Commands": list(self.commands)}

    def format_commands(self, ctx: Any, formatter: Any) -> None:
        width = max(map(len, self.commands))
        for title, names in self.sections().items():
            with formatter.section(title):
                formatter.write_dl([(name.ljust(width), self._summary(name)) for name in names])

    def _summary(self, name: str) -> str:
        return (self.commands[name].help or "").partition("\n\n")[0]


class _RootGroup(_Group):
    """Lists the commands under the task that each is for."""

    def sections(self) -> dict[str, list[str]]:
        return {
            task: [*(command.__name__ for command in commands), *GROUPS_BY_TASK.get(task, ())]
            for task, commands in COMMANDS_BY_TASK.items()
        }


def _version(asked: bool) -> None:
    if asked:
        say(f"trainctl {trainctl.__version__}")
        raise typer.Exit


def _root(
    version: Annotated[
        bool, typer.Option("--version", callback=_version, is_eager=True, help="Print the version.")
    ] = False,
) -> None:
    """Run a training script on GPU machines in a cloud, or on this machine, and leave nothing running.

    A spec is a YAML file that says what to run, and on which machines (nodes). Start with 'trainctl init'.

    Exit codes: 0 success, 1 the run did not succeed, 2 bad spec, usage or policy, 3 cloud or storage error,
    130 interrupted.
    """


def make_app(first_word: str = "") -> typer.Typer:
    """Builds the command line. If `first_word` names a command, the others are left out to save time."""
    app = typer.Typer(cls=_RootGroup, no_args_is_help=True, pretty_exceptions_enable=False, rich_markup_mode=None)
    app.callback(context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 110})(_root)
    named = [COMMANDS[first_word]] if first_word in COMMANDS else []
    for command in named or COMMANDS.values():
        app.command(cls=control.WithCommand if command in (control.ssh, launch.up) else None)(command)
    for name, group in () if named else GROUPS.items():
        app.add_typer(group, name=name, cls=_Group)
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
