"""Commands that say what a cloud offers, and whether the account is ready."""

import itertools
import signal
from pathlib import Path
from typing import Annotated

import typer

from trainctl.cli import options
from trainctl.cli.options import CloudName, Json, Sets, WorkspacePath, Yes
from trainctl.cli.terminal import print_json, say, table
from trainctl.errors import CloudError

_COLOURS = {"ok": "green", "warning": "yellow", "skipped": "yellow", "failed": "red"}


def gpus(
    kind: Annotated[str | None, typer.Argument(metavar="[TYPE]", help="List every machine with it.")] = None,
    cloud: CloudName = None,
    refresh: Annotated[
        bool, typer.Option("--refresh", help="Read today's prices first. GCP's need an account.")
    ] = False,
    workspace: WorkspacePath = None,
    as_json: Json = False,
) -> None:
    """List GPU machines and their prices. Needs no account."""
    from trainctl.cli.render import dollars

    machines = options.client(workspace, cloud).gpus(kind, refresh=refresh)
    if as_json:
        print_json(machines)
        return
    sources = sorted({(row.cloud, row.prices) for row in machines})
    rows = [("GPUS", "CLOUD", "MACHINE", "VCPUS", "MEMORY", "ON DEMAND", "SPOT", "SOURCE")]
    for row in machines:
        prices = ("not sold" if row.spot_only else dollars(row.hourly_usd), dollars(row.spot_hourly_usd))
        machine = (f"{row.gpu}:{row.count}", row.cloud, row.machine, f"{row.cpus}", f"{row.memory_gb:g} GB")
        rows.append((*machine, *prices, f"[{sources.index((row.cloud, row.prices)) + 1}]"))
    say(table(rows))
    say("\nFor one machine and one hour, without its disk and traffic.")
    for number, (name, source) in enumerate(sources, 1):
        say(f"[{number}] {name}: {source}.")


def doctor(
    spec: Annotated[Path | None, typer.Argument(metavar="[SPEC]", help="Check its machine and quota too.")] = None,
    cloud: CloudName = None,
    sets: Sets = None,
    workspace: WorkspacePath = None,
    as_json: Json = False,
) -> None:
    """Check credentials, APIs, policies, rights and quota. Changes nothing, and exits 3 if a launch would fail."""
    checks = options.client(workspace, cloud).doctor(spec, set=sets)
    if as_json:
        print_json(checks)
    else:
        for account, of_account in itertools.groupby(checks, lambda check: check.account):
            say(account, bold=True)
            for check in of_account:
                say(f"  {check.status:8} {check.name:12} {check.detail}", fg=_COLOURS[check.status])
    if any(check.status == "failed" for check in checks):
        raise typer.Exit(CloudError.exit_code)


def selftest(
    cloud: Annotated[str | None, typer.Option("--cloud", metavar="NAME", help="A cloud like gcp or azure.")] = None,
    gpu: Annotated[str | None, typer.Option(metavar="TYPE", help="Add an NCCL all-reduce on two such GPUs.")] = None,
    origin: Annotated[str | None, typer.Option("--from", metavar="ADDRESS", help="As for 'ssh'.")] = None,
    workspace: WorkspacePath = None,
    yes: Yes = False,
    as_json: Json = False,
) -> None:
    """Test trainctl on your account, with the smallest VMs. Costs money, and exits 1 if a part fails."""
    signal.signal(signal.SIGTERM, signal.default_int_handler)  # so that it cleans up, as after Ctrl-C
    signal.signal(signal.SIGHUP, signal.default_int_handler)
    report = options.client(workspace, cloud, yes).selftest(gpu=gpu, origin=origin)
    if as_json:
        print_json(report)
    else:
        say(f"trainctl {report.trainctl} on {report.cloud}, in {report.region}", bold=True)
        for part in report.parts:
            say(f"  {part.status:8} {part.name:14} {part.seconds:5} s  {part.detail}", fg=_COLOURS[part.status])
    if not report.passed:
        raise typer.Exit(1)
