"""Following a run until it ends."""

import time
from collections.abc import Callable

from trainctl.errors import CloudError
from trainctl.records.log import Cause
from trainctl.records.nodes import Phase
from trainctl.records.reasons import State
from trainctl.records.status import Status
from trainctl.reports.warnings import warnings
from trainctl.runs.run import Run
from trainctl.store.bucket import in_parallel
from trainctl.system.progress import Progress
from trainctl.system.text import plural

OUTAGE_PATIENCE = 600


def follow(run: Run, progress: Progress, look: Callable[[Status], None] = lambda status: None) -> Status:
    """Returns when the run has ended. `look` is called after each reading, the last one included."""
    shown, began = "", time.monotonic()
    failing_since: float | None = None
    warned = set(run.launch_warnings)
    while True:
        try:
            status = run.settled_status()
            phase = "" if status.outcome else _phase(run, status)
            if phase and phase != shown:
                progress.phase(shown := phase)
            for warning in (warning for warning in warnings(run.store, status) if warning not in warned):
                warned.add(warning)
                progress.warn(warning)
            look(status)
            if status.outcome:
                return status
            failing_since = None
        except CloudError as error:
            if failing_since is None:
                failing_since = time.monotonic()
                progress.warn(f"{error} The run goes on by itself. Trying again.")
            if time.monotonic() - failing_since > OUTAGE_PATIENCE:
                raise
        time.sleep(2 * run.job.timings.poll_after(time.monotonic() - began))


def _phase(run: Run, status: Status) -> str:
    history, nodes = status.history, run.job.nodes
    if history.stop:
        return f"Stopping ({history.stop.reason})"
    if status.job.queued:
        return "Queued for the team's GPUs"
    if status.job.after and status.awaits_earlier_run:
        return f"Waiting for {status.job.after.run} to succeed. The run starts by itself, also if you close this"
    if status.awaits_flex_start:
        return "Queued for flex-start VMs. The run starts by itself, also if you close this"
    if status.is_waiting and (history.attempts or status.state is not State.PROVISIONING):
        return "Waiting for VMs. The run goes on trying by itself, also if you close this"
    if sweep := status.job.sweep:
        running = f"Running {sweep.trials} trials, {sweep.lanes} at a time"
        return running if status.attempts else _boot_phase(run.lanes[0])
    if not (attempt := history.open_attempt):
        return "Waiting for nodes, to start again" if history.attempts else _boot_phase(run)
    if not attempt.end:
        parts = [f"Running on {plural(nodes, 'node')}"]
        if len(run.job.placements) > 1 and run.job.failover:
            placement = run.job.placement(attempt.start.placement)
            parts[0] += f" in {placement.zone}" + (" on demand" if run.job.spot and not placement.spot else "")
        if attempt.number > 1:
            parts.append(f"attempt {attempt.number}")
        if manifest := attempt.start.checkpoint:
            step = next((point.step for point in history.checkpoints if point.manifest == manifest), None)
            parts.append("from a checkpoint" if step is None else f"from step {step}")
        return ", ".join(parts)
    what = {Cause.FAILED: "failed", Cause.NOTICE: "is being taken away", Cause.LOST: "is lost"}[attempt.end.cause]
    return f"Node {attempt.end.rank} {what}" + (", so the others are stopping" if nodes > 1 else "")


def _boot_phase(run: Run) -> str:
    """Describes the slowest of a sample of the nodes, so that following a large run stays cheap."""
    items = sorted(run.store.heartbeats(), key=lambda item: -item.modified)
    if len(items) < run.job.nodes:
        return f"Booting ({len(items)} of {run.job.nodes} nodes up)" if run.job.image and not run.job.on else ""
    sample = [item.name for item in items[: min(run.job.nodes, 8)]]
    phases = {beat.phase for beat in in_parallel(run.store.heartbeat, sample) if beat}
    if Phase.STAGING in phases:
        return "Staging the code and the inputs" if run.job.inputs else "Staging the code"
    return "Running setup" if Phase.SETUP in phases and (run.job.setup or run.job.image) else ""
