"""Plans and runs as text for people."""

import shlex
from collections.abc import Iterator
from datetime import datetime

import typer

from trainctl.cli.terminal import inert, log_text, say, table
from trainctl.clouds.base import Blueprint
from trainctl.ops.prepare import Preview
from trainctl.records.status import Status
from trainctl.spec.units import format_bytes, format_duration
from trainctl.views.follow import Line
from trainctl.views.runs import Run

_NODE_COLOURS = ("cyan", "magenta", "green", "blue")
_STATE_COLOURS = {"succeeded": "green", "failed": "red", "cancelled": "yellow"}


def dollars(amount: float | None) -> str:
    return "unknown" if amount is None else f"${amount:,.2f}"


def elapsed(seconds: float) -> str:
    return format_duration(round(seconds) if seconds < 3600 else 60 * round(seconds / 60))


def _clock(moment: float) -> str:
    return datetime.fromtimestamp(moment).strftime("%Y-%m-%d %H:%M")


def _count(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'s' * (number != 1)}"


def preview_text(preview: Preview) -> str:
    plan, cloud, files = preview.prepared.plan, preview.prepared.cloud, preview.prepared.files
    machine, wanted, (seconds, reason) = plan.machine, plan.spec.resources, plan.limit
    gpus = f"{machine.gpus.number} x {machine.gpus.type.upper()}" if machine.gpus else "no GPU"
    rows = [
        ("nodes", f"{wanted.nodes} on {machine.type}, each with {gpus} and {plan.processes} process(es)"),
        ("code", f"{_count(len(files.sizes), 'file')}, {format_bytes(files.bytes)}"),
        ("limit", elapsed(seconds) + " (from limits.cost)" * (reason == "cost_limit")),
    ]
    if cloud.bills:
        cost = f"{dollars(plan.hourly_usd)} an hour, at most {dollars(plan.max_usd)} ({machine.price_note})"
        kind = ("spot" if wanted.spot else "on demand") + ", placed close together" * machine.compact
        rows[1:1] = [
            ("machine", f"{machine.cpus} vCPUs, {machine.memory_gb:g} GB, {kind}"),
            ("image", str(machine.image)),
        ]
        rows.append(
            ("cost", cost if plan.hourly_usd is not None else "unknown: the catalog has no price for this machine")
        )
    sections = [f"{inert(plan.name)} on {cloud.label}\n{table([*rows, ('plan', plan.hash)], '  ')}"]
    sections += blueprint_sections(preview.blueprint)
    return "\n\n".join(sections)


def blueprint_sections(blueprint: Blueprint) -> Iterator[str]:
    lifetimes = {"workspace": "made once, and kept", "run": "removed when the run ends"}
    for stack, resources in blueprint.stacks.items():
        rows = [(found.type.rpartition(":")[2], found.name, found.inputs.get("name", "")) for found in resources]
        yield f"Stack '{stack}' ({lifetimes[stack]})\n{table(rows, '  ')}"
    for member in dict.fromkeys(grant.member for grant in blueprint.grants):
        rights = (f"  - on {grant.scope}: {grant.description}" for grant in blueprint.grants if grant.member == member)
        yield "\n".join([f"{member} may", *rights])
    if blueprint.notes:
        yield "\n".join(blueprint.notes)


def print_line(line: Line, err: bool = False) -> None:
    colour = None if line.node is None else _NODE_COLOURS[line.node % len(_NODE_COLOURS)]
    typer.echo(f"{typer.style(f'[{inert(line.label)}]', fg=colour)} {log_text(line.text)}", err=err)


def print_status(run: Run, status: Status) -> None:
    job, outcome = run.job, status.outcome
    reason = f" ({outcome.reason})" if outcome and outcome.reason != "completed" else ""
    say(f"{job.id}: {status.state}{reason}", fg=_STATE_COLOURS.get(status.state), bold=True)
    if outcome and reason:
        say(outcome.message)
        for failure in outcome.failures:
            node = failure.vm if failure.rank is None else f"node {failure.rank}"
            say(f"\nLast lines of {node} (exit code {failure.exit_code}):")
            typer.echo("\n".join(f"  | {log_text(line)}" for line in failure.last_lines or ["(it printed nothing)"]))
        say("")
    nodes = f"{job.nodes}" if outcome else f"{status.nodes_up} of {job.nodes} up"
    limit = "" if outcome else f", until {_clock(job.deadline)} at most"
    rows = [
        ("name", f"{job.name}, by {job.owner}"),
        ("nodes", f"{nodes}, on {run.cloud.label}" + f", {job.machine}" * run.cloud.bills),
        ("time", f"{elapsed(status.seconds)} from {_clock(job.created)}{limit}"),
        ("attempts", f"{len(status.history.attempts)}, with {_count(status.preemptions, 'preemption')}"),
        ("cost", dollars(status.cost_usd) + " (estimated)" * bool(status.cost_usd)),
        ("results", run.outputs_url),
    ]
    say(table(rows, "  "))
    verb = f"download {shlex.quote(job.id)} -o results" if outcome else f"logs -f {shlex.quote(job.id)}"
    say(f"{'Fetch the results' if outcome else 'Follow it'} with: trainctl {verb}")


def runs_table(found: list[tuple[Run, Status]], owners: bool) -> str:
    rows = [["ID", "NAME", "OWNER", "CLOUD", "STATE", "REASON", "NODES", "STARTED", "TIME", "COST"]]
    for run, status in found:
        job = run.job
        name = job.name if len(job.name) <= 30 else job.name[:27] + "..."
        reason = status.outcome.reason if status.outcome else ""
        times = [_clock(job.created), elapsed(status.seconds)]
        nodes = f"{status.nodes_up}/{job.nodes}"
        rows.append([job.id, name, job.owner, job.cloud, status.state, reason, nodes, *times, dollars(status.cost_usd)])
    return table([row if owners else row[:2] + row[3:] for row in rows])
