"""Commands that launch a run."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from trainctl.cli import options
from trainctl.cli.options import (
    DEFAULT_SPEC,
    CloudName,
    FromCheckpoint,
    Json,
    RunName,
    Sets,
    SpecPath,
    WorkspacePath,
    Yes,
)
from trainctl.cli.runs import report
from trainctl.cli.terminal import say
from trainctl.errors import CloudError, UsageError

if TYPE_CHECKING:
    from trainctl.api import Client, Run

Detach = Annotated[bool, typer.Option("--detach", "-d", help="Return once the nodes are allocated or queued.")]
Queue = Annotated[bool, typer.Option("--queue", help="Wait for the team's GPU quota, and then in the cloud for VMs.")]
ExpectPlan = Annotated[
    str | None, typer.Option(metavar="HASH", help="Refuse unless the plan has this hash, from 'preview'.")
]


def up(
    context: typer.Context,
    spec: SpecPath = DEFAULT_SPEC,
    cloud: CloudName = None,
    sets: Sets = None,
    workspace: WorkspacePath = None,
    detach: Detach = False,
    yes: Yes = False,
    queue: Queue = False,
    expect_plan: ExpectPlan = None,
    resume_from: Annotated[str | None, typer.Option(metavar="RUN", help="Begin with this run's checkpoint.")] = None,
    number: FromCheckpoint = None,
    on: Annotated[str | None, typer.Option(metavar="RUN", help="Use the nodes that this run has kept.")] = None,
    after: Annotated[str | None, typer.Option(metavar="RUN", help="Wait, with no VM, for this run to succeed.")] = None,
    as_json: Json = False,
) -> None:
    """Launch a run and follow it.

    Ctrl-C detaches, and the run goes on. What follows '--' is passed to the spec's command.
    """
    launched = _client(workspace, cloud, yes).launch(
        spec,
        set=sets,
        queue=queue,
        expect_plan=expect_plan,
        resume_from=resume_from,
        from_checkpoint=number,
        on=on,
        after=after,
        args=context.meta.get("command", ()),
    )
    _follow(launched, detach, as_json)


def resume(
    run: RunName = None,
    cloud: Annotated[str | None, typer.Option("--cloud", metavar="NAME", help="Where the new run goes.")] = None,
    number: FromCheckpoint = None,
    sets: Sets = None,
    workspace: WorkspacePath = None,
    detach: Detach = False,
    yes: Yes = False,
    queue: Queue = False,
    as_json: Json = False,
) -> None:
    """Launch a new run from an ended run's spec, code and last checkpoint. A sweep runs its remaining trials."""
    _follow(_client(workspace, cloud, yes).resume(run, set=sets, queue=queue, from_checkpoint=number), detach, as_json)


def run(
    script: Annotated[str, typer.Option(metavar="CMD", help="The command to run on each node.")],
    name: Annotated[str | None, typer.Option(help="Default: this folder's name.")] = None,
    gpu_type: Annotated[str | None, typer.Option(metavar="TYPE", help="Such as t4 or a100.")] = None,
    gpu_num: Annotated[str | None, typer.Option(metavar="N", help="GPUs on each node.")] = None,
    node_num: Annotated[str | None, typer.Option(metavar="N", help="How many nodes.")] = None,
    machine_type: Annotated[str | None, typer.Option(metavar="TYPE", help="Default: the cheapest that fits.")] = None,
    disk_size: Annotated[str | None, typer.Option(metavar="GB", help="Space free for the job.")] = None,
    docker_image: Annotated[str | None, typer.Option(metavar="IMAGE", help="Run the script inside this.")] = None,
    cloud: CloudName = None,
    sets: Sets = None,
    workspace: WorkspacePath = None,
    detach: Detach = False,
    yes: Yes = False,
    queue: Queue = False,
    as_json: Json = False,
) -> None:
    """Launch this folder with no spec file."""
    from trainctl.spec.load import Override

    if gpu_num not in (None, "0") and not gpu_type:
        raise UsageError(f"--gpu-num needs --gpu-type. Try '--gpu-type t4 --gpu-num {gpu_num}'.")
    fields = {
        "--script": ("run", script),
        "--name": ("name", name),
        "--gpu-type, --gpu-num": (
            "resources.gpus",
            f"{gpu_type}:{gpu_num or 1}" if gpu_type and gpu_num != "0" else None,
        ),
        "--node-num": ("resources.nodes", node_num),
        "--machine-type": ("resources.machine", machine_type),
        "--disk-size": ("resources.disk", disk_size),
        "--docker-image": ("container", docker_image),
    }
    overrides = [Override(path, value, option) for option, (path, value) in fields.items() if value is not None]
    _follow(_client(workspace, cloud, yes).launch({}, set=[*overrides, *(sets or ())], queue=queue), detach, as_json)


def _client(workspace: Path | None, cloud: str | None, yes: bool) -> "Client":
    from trainctl.cli import review

    return options.client(workspace, cloud, yes, lambda preview: say(review.as_text(preview) + "\n", err=True))


def _follow(handle: "Run", detach: bool, as_json: bool) -> None:
    from trainctl.cli import render
    from trainctl.cli.watch import watch

    run, name = handle._stored, handle.id
    try:
        status = run.status() if detach else watch(run, lambda line: render.print_line(line, as_json))
    except KeyboardInterrupt:
        advice = f"'trainctl logs -f {name}' follows it, 'trainctl destroy {name}' stops it."
        say(f"\nDetached. The run goes on: {advice}", err=True)
        raise
    try:
        handle._clean_up(status)
    except CloudError:
        report(run, status, as_json, exit_on_failure=False)
        raise
    report(run, run.status() if status.outcome else status, as_json, exit_on_failure=True)
