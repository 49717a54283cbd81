"""Commands that work on a spec and launch nothing."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from trainctl.cli import options
from trainctl.cli.options import DEFAULT_SPEC, CloudName, Json, Sets, SpecPath, WorkspacePath
from trainctl.cli.terminal import Terminal, print_json, say
from trainctl.errors import UsageError

if TYPE_CHECKING:
    from trainctl.ops.prepare import Preview


def init(folder: Annotated[Path, typer.Argument(help="Where to write them.")] = Path()) -> None:
    """Write a starter spec and script."""
    from trainctl.ops.init import init

    written = init(folder)
    say(f"Wrote {' and '.join(map(str, written))}. Run it with: trainctl up {written[0]}")


def validate(
    spec: SpecPath = DEFAULT_SPEC,
    cloud: CloudName = None,
    sets: Sets = None,
    workspace: WorkspacePath = None,
    as_json: Json = False,
) -> None:
    """Report every fault in a spec and its workspace file."""
    from trainctl.ops.prepare import check

    plan, _ = check(options.load(spec, cloud, sets, workspace), Terminal())
    if as_json:
        print_json(plan.resolved_spec())
    else:
        say(f"{spec} is valid.")


def preview(
    spec: SpecPath = DEFAULT_SPEC,
    cloud: CloudName = None,
    sets: Sets = None,
    workspace: WorkspacePath = None,
    as_json: Json = False,
) -> None:
    """Show what a run would create, be allowed to do and cost. Needs no account."""
    from trainctl.cli import render
    from trainctl.ops import prepare

    found = prepare.preview(prepare.prepare(options.load(spec, cloud, sets, workspace), Terminal()))
    if as_json:
        print_json(found.as_json())
    else:
        say(render.preview_text(found))
    refuse_violations(found)


def refuse_violations(found: "Preview") -> None:
    if found.violations:
        raise UsageError("\n  ".join(["The workspace's policy refuses this run:", *found.violations]))


def schema(
    of_workspace: Annotated[bool, typer.Option("--for-workspace", help="That of the workspace file.")] = False,
) -> None:
    """Print the spec's JSON Schema, for an editor."""
    from trainctl.spec.model import Spec
    from trainctl.spec.schema import json_schema
    from trainctl.spec.workspace import Workspace

    print_json(json_schema(Workspace if of_workspace else Spec))
