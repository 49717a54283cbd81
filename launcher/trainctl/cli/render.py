"""Runs as text for people."""

import dataclasses
import shlex
from collections.abc import Iterator, Sequence
from datetime import datetime

import typer

from trainctl.cli import scoreboard
from trainctl.cli.terminal import escape_control, log_text, number, say, table
from trainctl.records.deadlines import clock_start
from trainctl.records.log import Cause
from trainctl.records.status import Status
from trainctl.reports.attempts import AttemptSummary, attempt_history, last_progress
from trainctl.reports.lines import Line
from trainctl.reports.placement import on_demand_from, time_split, wait_of
from trainctl.reports.summary import Summary, latest
from trainctl.reports.warnings import warnings
from trainctl.runs.restore_points import describe
from trainctl.runs.run import Run
from trainctl.spec.units import format_duration
from trainctl.system.text import plural

MOST_CHECKPOINTS = 7
_NODE_COLOURS = ("cyan", "magenta", "green", "blue")
_STATE_COLOURS = {"succeeded": "green", "failed": "red", "cancelled": "yellow"}


def dollars(amount: float | None) -> str:
    return "unknown" if amount is None else f"${amount:,.2f}"


def elapsed(seconds: float) -> str:
    return format_duration(round(seconds) if seconds < 3600 else 60 * round(seconds / 60))


def clock(moment: float | str) -> str:
    """Shows seconds since the epoch, or ISO 8601 text, in local time."""
    seconds = datetime.fromisoformat(moment).timestamp() if isinstance(moment, str) else moment
    return datetime.fromtimestamp(seconds).strftime("%Y-%m-%d %H:%M")


def commit(commit: str, dirty: bool) -> str:
    return f"{commit[:12]}, with uncommitted changes" if dirty else commit[:12]


def print_line(line: Line, err: bool = False) -> None:
    source = line.node if line.trial is None else line.trial
    colour = None if source is None else _NODE_COLOURS[source % len(_NODE_COLOURS)]
    typer.echo(f"{typer.style(f'[{escape_control(line.label)}]', fg=colour)} {log_text(line.text)}", err=err)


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
    nodes = f"{job.vms}" if outcome else f"{status.nodes_up} of {job.vms} up"
    if status.is_kept and status.kept_until:
        nodes += f", kept until {clock(status.kept_until)}"
    limit = "" if outcome or status.awaits_earlier_run else f", until {clock(status.deadline)} at most"
    machine = status.placement.machine if status.placement else job.machine
    split = dataclasses.asdict(time_split(run.store, status))
    is_purged = bool(outcome) and run.launch.is_purged()
    rows = [
        ("name", f"{job.name}, by {job.owner}"),
        ("nodes", f"{nodes}, on {run.cloud.label}" + (f", {machine}" if job.image or job.vm else "")),
        *_whereabouts(status),
        ("time", f"{elapsed(status.seconds)} from {clock(job.created)}{limit}"),
        ("spent on", ", ".join(f"{what} {elapsed(seconds)}" for what, seconds in split.items() if seconds is not None)),
        ("attempts", f"{status.attempts}, with {plural(status.preemptions, 'preemption')}"),
        ("cost", dollars(status.cost_usd) + (" (estimated)" if status.cost_usd else "")),
        ("results", "purged" if is_purged else run.outputs_url),
    ]
    history = status.history if outcome else status.history.as_of(status.now)
    for place, point in enumerate(kept := () if is_purged else history.kept(job.keep), 1):
        if place <= MOST_CHECKPOINTS or place > len(kept) - 3:
            rows.append((f"checkpoint {place}", describe(history, point)))
    if (last := latest(run, status)).values and not job.sweep:
        values = ", ".join(f"{name} {number(value)}" for name, value in list(last.values.items())[:5])
        rows.append(("metrics", values if last.step is None else f"{values}, at step {last.step}"))
    if progress_at := last_progress(run.store, status):
        rows.append(("progress", f"{elapsed(max(0, status.now - progress_at))} ago"))
    if job.labels:
        rows.append(("labels", ", ".join(f"{key}={value}" for key, value in job.labels.items())))
    if job.git:
        rows.append(("commit", commit(job.git.commit, job.git.dirty)))
    if job.resumed_from:
        rows.append(("resumes", job.resumed_from))
    if job.on:
        rows.append(("nodes from", job.on.previous))
    if status.kept and status.kept.handover:
        rows.append(("nodes to", status.kept.handover.run))
    if status.study:
        rows.append(("trials", scoreboard.tally(status.study)))
    say(table(rows, "  "))
    attempts = attempt_history(run.store, status)
    if len(attempts) > 1 or any(attempt.ended_by not in (None, Cause.FAILED) for attempt in attempts):
        heads = ("ATTEMPT", "STARTED", "WHERE", "FROM STEP", "ENDED", "STEPS LOST", "RECOVERED IN")
        say(f"\n{table([heads, *(_attempt_row(attempt, status) for attempt in attempts)], '  ')}\n")
    for warning in warnings(run.store, status):
        say(f"warning: {warning}", fg="yellow")
    if is_purged:
        say("It was purged, so its logs, metrics, checkpoints and outputs are gone.")
        return
    if status.study:
        scoreboard.print_best(status.study, has_ended=bool(outcome))
        return
    if status.is_kept:
        name = shlex.quote(job.id)
        say(f"Its nodes are kept. Use them with 'trainctl ssh {name}' or 'trainctl up --on {name}'.")
        say(f"Remove them now with: trainctl destroy {name}")
    if not outcome:
        say(f"Follow it with: trainctl logs -f {shlex.quote(job.id)}")
    elif status.attempts:
        say(f"Fetch the results with: trainctl download {shlex.quote(job.id)} -o results")


def _where(status: Status, zone: str | None, spot: bool) -> str:
    return ", ".join(filter(None, [zone, status.job.purchase(spot).label]))


def _whereabouts(status: Status) -> Iterator[tuple[str, str]]:
    placed = (
        part.placement for part in status.lanes or [status] if not (part.is_waiting or (part.outcome and status.lanes))
    )
    places = dict.fromkeys(_where(status, placement.zone, placement.spot) for placement in placed if placement)
    if places and (status.job.image or len(status.job.placements) > 1):
        yield "where", "; ".join(places)
    if wait := wait_of(status):
        yield "waiting", f"since {clock(wait.since)} ({elapsed(max(0, status.now - wait.since))}), for {wait.detail}"
    if status.job.failover and status.job.failover.finish_by and not (status.outcome or status.awaits_earlier_run):
        switch = on_demand_from(status)
        plan = f"; on demand if it is short of VMs after {clock(switch)}" if switch else ""
        yield "finish by", clock(clock_start(status.job, status.history) + status.job.failover.finish_by) + plan


def _attempt_row(attempt: AttemptSummary, status: Status) -> tuple[object, ...]:
    node = "a node" if attempt.node is None else f"node {attempt.node}"
    causes = {
        Cause.FAILED: "failed",
        Cause.NOTICE: f"{node} was preempted, with notice",
        Cause.LOST: f"{node} was lost",
    }
    ended = causes[attempt.ended_by] if attempt.ended_by else status.outcome.reason if status.outcome else ""
    lost = "unknown" if attempt.steps_lost is None else attempt.steps_lost
    recovery = "" if attempt.recovery_seconds is None else elapsed(attempt.recovery_seconds)
    begun = "unknown" if attempt.from_step is None else attempt.from_step
    where = _where(status, attempt.zone, attempt.spot)
    return attempt.attempt, clock(attempt.started), where, begun, ended, lost if attempt.ended_by else "", recovery


def _cut(text: str, most: int) -> str:
    return text if len(text) <= most else text[: most - 3] + "..."


def runs_table(runs: Sequence[Summary], owners: bool) -> str:
    rows = [["ID", "NAME", "OWNER", "CLOUD", "STATE", "REASON", "NODES", "STARTED", "TIME", "COST", "LAST", "LABELS"]]
    for run in runs:
        state = run["state"] + (" (idle GPUs)" if run["idle_since"] else "")
        state += " (no progress)" if run.get("stalled_since") else ""
        state += f" (nodes kept until {clock(run['kept_until'])[-5:]})" if run["kept_until"] else ""
        times = [clock(run["created"]), elapsed(run["seconds"])]
        last = "".join(f"{_cut(name, 20)}={number(value)}" for name, value in list(run["metrics"].items())[:1])
        labels = _cut(",".join(f"{key}={value}" for key, value in run["labels"].items()), 40)
        who = [run["id"], _cut(run["name"], 30), run["owner"], run["cloud"]]
        nodes = f"{run['nodes_up']}/{run['nodes']}"
        rows.append([*who, state, run["reason"] or "", nodes, *times, dollars(run["cost_usd"]), last, labels])
    return table([row if owners else row[:2] + row[3:] for row in rows])
