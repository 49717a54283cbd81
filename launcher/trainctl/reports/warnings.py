"""Every doubt about a run: those that its log shows, and those that its nodes have sent."""

from collections.abc import Iterator
from datetime import datetime
from pathlib import PurePosixPath

from trainctl.failover.policy import plan_route
from trainctl.records.faults import Fault
from trainctl.records.job import Job
from trainctl.records.log import Cause, Checkpoint, History
from trainctl.records.nodes import NodeWarning
from trainctl.records.reasons import State
from trainctl.records.status import Status
from trainctl.spec.units import format_bytes
from trainctl.store.outputs import read_outputs
from trainctl.store.run import RunStore

SLOW_RESTORE_BYTES = 20 * 10**9
SAVES_IN_A_LARGE_FOLDER = 4


def warnings(store: RunStore, status: Status) -> list[str]:
    texts = [*_of_checkpoints(status.job, status.history)]
    texts += [warning.text for warning in store.warnings() if _holds(warning, store, status)]
    texts += _of_deadline(status)
    texts += _of_attempts(status)
    if status.idle_since:
        since = datetime.fromtimestamp(status.idle_since).strftime("%H:%M")
        action = "limits.idle_gpu will stop it." if status.job.idle_gpu else "Set limits.idle_gpu to stop such a run."
        texts.append(f"The GPUs have been idle since {since}. {action}")
    if status.lanes and not status.history.stop:
        ended = [(n, lane.outcome) for n, lane in enumerate(status.lanes) if lane.outcome is not status.history.outcome]
        faults = [(n, one) for n, one in ended if one and one.reason.state is State.FAILED]
        if len(faults) < len(status.lanes):
            texts += [f"Lane {n} ended early ({one.reason}). {one.message}" for n, one in faults[:3]]
    return texts


def _of_attempts(status: Status) -> Iterator[str]:
    history = status.history
    closes = [attempt.close for attempt in history.attempts if attempt.close and attempt.close.failures]
    for close in closes[-3:]:
        first = close.failures[0]
        if close.blames_hardware:
            cause = Fault.GPU_HARDWARE.explanation
            yield f"Attempt {close.attempt} failed on node {first.rank}, and spent no retry. {cause}"
        elif first.fault and not (status.outcome and first in status.outcome.failures):
            yield f"Attempt {close.attempt} failed. {first.message}"
    if not status.outcome and history.stall and history.stall.since:
        since = datetime.fromtimestamp(history.stall.since).strftime("%H:%M")
        action = (
            "limits.stall will end the attempt." if status.job.stall else "Set limits.stall to end such an attempt."
        )
        yield f"The job has made no progress since {since}, and may be hanging. Its stacks are in the log. {action}"


def _of_deadline(status: Status) -> Iterator[str]:
    job, history = status.job, status.history
    if not (job.failover and job.failover.finish_by):
        return
    if status.seconds > job.failover.finish_by:
        yield "The run has missed failover.finish_by."
    elif history.open_attempt and not status.outcome and status.placement and status.placement.spot:
        since_saved = status.now - max(history.open_attempt.start.at, *(point.at for point in history.checkpoints), 0)
        is_late = job.since_launch(status.now) >= plan_route(job, history, status.now).on_demand_at
        if is_late and since_saved > job.timings.unsaved_warning:
            yield "Losing the training that is in no restore point would now miss failover.finish_by. Save more often."


def _holds(warning: NodeWarning, store: RunStore, status: Status) -> bool:
    if warning.points is not None:
        return warning.points == status.history.points and status.state is not State.SUCCEEDED
    if warning.unless_output is None:
        return True
    if not status.outcome:  # another node may yet write it
        return False
    names = read_outputs(store, status.history.attempts).files
    return not any(PurePosixPath(name).is_relative_to(warning.unless_output) for name in names)


def _of_checkpoints(job: Job, history: History) -> Iterator[str]:
    for rejection in history.rejections:
        yield f"A checkpoint was damaged ({rejection.message}), so the one before it was used."
    for point in history.incomplete[-3:]:
        yield f"The save that attempt {point.attempt} left{_at_step(point)} is not used, because {point.incomplete}."
    for attempt in history.attempts:
        if attempt.close and attempt.close.falls_back and attempt.on_trial:
            earlier = any(point.at < attempt.on_trial.at for point in set(history.checkpoints) - {*history.abandoned})
            yield (
                f"Attempt {attempt.number} failed soon after it began from a provisional checkpoint"
                f"{_at_step(attempt.on_trial)}, so the run fell back to "
                f"{'the one before' if earlier else 'the beginning'}. That spent no retry."
            )
    used = {attempt.start.checkpoint for attempt in history.attempts}
    for point in [point for point in history.checkpoints if point.lacks and point.manifest in used][-3:]:
        yield (
            f"An attempt began from a checkpoint{_at_step(point)} that may be half a save: the save before it had "
            f"'{point.lacks}', and it has no such file of its own. If the script pauses that long within a save, "
            "raise timings.settle. 'trainctl resume --from-checkpoint' goes back to an older one."
        )
    if clash := next((point.clash for point in history.checkpoints if point.clash), None):
        yield (
            f"Several nodes wrote different files as '{clash}', and only the lowest rank's is kept. "
            "If each node needs its own, put $NODE_RANK into the name."
        )
    first_saved = history.checkpoints[0].attempt if history.checkpoints else len(history.attempts) + 1
    if any(one.close and one.close.cause is not Cause.FAILED for one in history.attempts[: max(0, first_saved - 1)]):
        yield (
            "A node was lost with nothing saved, so the job starts from the beginning. Save into "
            "$TRAINCTL_CHECKPOINT_DIR, name the script's folder in checkpoints.paths, or use trainctl.Checkpointer."
        )
    size = history.checkpoints[-1].bytes if history.checkpoints else 0
    if not job.prunes and size >= max(SLOW_RESTORE_BYTES, SAVES_IN_A_LARGE_FOLDER * history.largest_growth):
        yield (
            f"The checkpoint folder has grown past {format_bytes(SLOW_RESTORE_BYTES)}, and each new node fetches all "
            "of it. Have the script delete its old saves, or set checkpoints.keep."
        )


def _at_step(point: Checkpoint) -> str:
    return "" if point.step is None else f" (step {point.step:,})"
