"""Commands that act on a live run."""

from typing import Annotated, Any

import typer
from typer.core import TyperCommand

from trainctl.cli import options
from trainctl.cli.options import CloudName, Json, RunName, WorkspacePath
from trainctl.cli.runs import report
from trainctl.cli.terminal import Terminal, log_text, print_json, say
from trainctl.errors import CloudError, UsageError


def preempt(
    run: RunName = None,
    node: Annotated[int | None, typer.Option(min=0, metavar="N", help="Its rank.")] = None,
    every_node: Annotated[bool, typer.Option("--all", help="Take every node away.")] = False,
    outage: Annotated[
        str | None, typer.Option(metavar="DURATION", help="With --all: the zone then has no capacity for this long.")
    ] = None,
    no_notice: Annotated[bool, typer.Option("--no-notice", help="Let it vanish with no warning.")] = False,
    cloud: CloudName = None,
    workspace: WorkspacePath = None,
    as_json: Json = False,
) -> None:
    """Take nodes away as the cloud would, to test recovery."""
    if every_node == (node is not None):
        raise UsageError("Say which nodes to take away: give either --node N or --all.")
    if outage is not None and not every_node:
        raise UsageError("--outage closes the run's zone, which takes every node away. Use --all in place of --node.")
    handle, notice = options.client(workspace, cloud).get(run), not no_notice
    drill = handle.preempt_all(notice=notice, outage=outage) if node is None else handle.preempt(node, notice=notice)
    if as_json:
        print_json(drill)
    elif node is None:
        then = f"{', '.join(drill.zones)} has no capacity for {outage}." if outage else "They will be replaced."
        say(f"Every node {'is gone' if no_notice else 'has its notice'}. {then}")
    else:
        say(f"Node {node} ({drill.vm}) {'is gone' if no_notice else 'has its notice'}. It will be replaced.")


def extend(
    time: Annotated[str, typer.Option(metavar="DURATION", help="How much to add, such as 6h.")],
    run: RunName = None,
    cloud: CloudName = None,
    workspace: WorkspacePath = None,
    as_json: Json = False,
) -> None:
    """Give a live run more time."""
    handle = options.client(workspace, cloud).get(run)
    handle.extend(time)
    report(handle._stored, handle._stored.status(), as_json, exit_on_failure=False)


def traceback(
    run: RunName = None,
    node: Annotated[int | None, typer.Option(min=0, metavar="N", help="Only this node.")] = None,
    cloud: CloudName = None,
    workspace: WorkspacePath = None,
    as_json: Json = False,
) -> None:
    """Print the Python stack of every rank of a live run."""
    answers = options.client(workspace, cloud).get(run).traceback(node=node)
    if as_json:
        print_json(answers)
    else:
        for answer in answers:
            for line in answer.lines or ():
                typer.echo(f"[node {answer.node}] {log_text(line)}")
    if silent := [str(answer.node) for answer in answers if answer.lines is None]:
        raise CloudError(
            f"No answer came from node {', '.join(silent)}. Its command may have ended: see 'trainctl status'."
        )


class WithCommand(TyperCommand):
    """What follows `--` is the command, even when no run is named before it."""

    def parse_args(self, ctx: Any, args: list[str]) -> list[str]:
        cut = args.index("--") if "--" in args else len(args)
        ctx.meta["command"] = args[cut + 1 :]
        return super().parse_args(ctx, args[:cut])


def ssh(
    context: typer.Context,
    run: RunName = None,
    node: Annotated[int, typer.Option(min=0, metavar="N", help="Its rank.")] = 0,
    forwards: Annotated[
        list[str] | None, typer.Option("-L", metavar="PORT", help="Forward PORT, or LOCAL:REMOTE. Repeatable.")
    ] = None,
    origin: Annotated[
        str | None, typer.Option("--from", metavar="IP", help="On Azure, your public address. Default: your login's.")
    ] = None,
    cloud: CloudName = None,
    workspace: WorkspacePath = None,
) -> None:
    """Open a shell on a node, run the command after '--', or forward a port."""
    from trainctl.runs import ssh

    ports = list(map(ssh.Forward.parse, forwards or ()))
    stored = options.client(workspace, cloud).get(run)._stored
    raise typer.Exit(ssh.ssh(stored, node, context.meta["command"], ports, origin, Terminal()))
