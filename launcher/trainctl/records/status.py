"""A run's status, as a function of its records and the time."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

from trainctl.records import keys, moves
from trainctl.records.deadlines import deadline_of, limit_message, time_limit_message
from trainctl.records.job import Job
from trainctl.records.keeping import kept_until
from trainctl.records.log import Cause, History, Outcome
from trainctl.records.nodes import BootFailure
from trainctl.records.placements import Placement
from trainctl.records.reasons import Reason, State
from trainctl.records.study import Study
from trainctl.records.succession import Usage
from trainctl_infra.failover.records import COMPLETE, RELEASED, Move


@dataclass(frozen=True)
class LivenessEvidence:
    """What shows whether a run that has no outcome is still alive."""

    lease_expires: float | None = None
    heartbeats: tuple[float, ...] = ()
    """When each node that ever reported did so last."""
    boot_failure: BootFailure | None = None
    move: Move | None = None
    ended: moves.Ended | None = None


@dataclass(frozen=True)
class Status:
    job: Job
    history: History
    outcome: Outcome | None
    """The outcome is either recorded or inferred."""
    nodes_up: int
    now: float
    study: Study | None = None
    """A sweep's trials. Any other run has none."""
    lanes: Sequence["Status"] = ()
    move: Move | None = None
    """The watchdog's newest record, if the run has placements."""
    kept: History | None = None
    """This is the log of the nodes, if the run kept them when it ended."""

    @property
    def kept_until(self) -> float | None:
        """When the kept nodes go, or went."""
        if not (kept := self.kept):
            return None
        last = kept.handover or kept.outcome
        return last.at if last else kept_until(self.job, self.history, kept, self.move)

    @property
    def is_kept(self) -> bool:
        return bool(self.kept and not self.kept.is_closed and self.now < (self.kept_until or 0))

    @property
    def awaits_earlier_run(self) -> bool:
        return bool(self.job.after) and self.history.granted is None and not self.outcome

    @property
    def state(self) -> State:
        if self.outcome:
            return self.outcome.reason.state
        if not self.attempts:
            return State.QUEUED if self.job.queued or self._is_queued_in_the_cloud else State.PROVISIONING
        last = self.history.attempts[-1]
        retries_left = self.history.failures < self.job.retries or last.on_trial
        failing = last.end and (last.close or last.end).cause is Cause.FAILED and not retries_left
        if (self.is_waiting or self._is_booting_replacements) and not self.history.stop:
            return State.RECOVERING
        if self.history.stop or not last.end or (failing and not last.close):
            return State.RUNNING
        return State.RECOVERING

    @property
    def is_waiting(self) -> bool:
        """Says whether the run has too few VMs."""
        if self.lanes:
            return all(lane.is_waiting or lane.outcome for lane in self.lanes) and not self.outcome
        return bool(self.move and self.move.state != COMPLETE and not self._has_started_since_move and not self.outcome)

    @property
    def _is_booting_replacements(self) -> bool:
        """If every node vanished, the attempt stays open in the log until a new node's agent closes it."""
        if not (self.move and self.move.state == COMPLETE) or self.nodes_up:
            return False
        return self.move.since > self.job.since_launch(self.history.attempts[-1].start.at)

    @property
    def _has_started_since_move(self) -> bool:
        """The watchdog may not have counted the VMs yet. If it never does, the attempt is still the last word."""
        if not (self.move and self.history.attempts) or self.move.state == RELEASED:
            return False
        return self.job.since_launch(self.history.attempts[-1].start.at) > self.move.at

    @property
    def awaits_flex_start(self) -> bool:
        return bool(self.job.flex_start) and self.history.granted is None and not self.outcome

    @property
    def _is_queued_in_the_cloud(self) -> bool:
        if self.awaits_flex_start:
            return True
        if not (self.job.failover and self.is_waiting):
            return False
        has_lost_vms = bool(self.move and self.move.vm_seconds)
        return self.job.failover.queue or self.job.exported or has_lost_vms

    @property
    def placement(self) -> Placement | None:
        """Where the run is, is trying to be, or was last. A sweep's lanes have one each."""
        if self.lanes or self.job.queued or self.awaits_earlier_run:
            return None
        if self.move and not (self.outcome and self.history.attempts):
            return None if self.move.state == RELEASED else self.job.placement(self.move.placement)
        if self.history.attempts:
            return self.job.placement(self.history.attempts[-1].start.placement)
        return None if self.job.failover else self.job.placement(0)

    @property
    def deadline(self) -> float:
        return deadline_of(self.job, self.history)

    @property
    def inferred(self) -> bool:
        return self.outcome is not self.history.outcome

    @property
    def gpus_held(self) -> int:
        is_without = (self.outcome and not self.is_kept) or self.job.queued or self.awaits_earlier_run
        return 0 if is_without else self.job.gpus * self.job.nodes

    @property
    def idle_since(self) -> float | None:
        return None if self.outcome else self.history.idle_since

    @property
    def is_training(self) -> bool:
        return bool(self.history.open_attempt) and not (self.is_waiting and self.move and not self.move.vms)

    @property
    def attempts(self) -> int:
        return len(self.history.attempts)

    @property
    def preemptions(self) -> int:
        return self.history.preemptions

    @property
    def seconds(self) -> float:
        return max(0.0, (self.outcome.at if self.outcome else self.now) - self.job.created)

    @property
    def usage(self) -> Usage:
        job, end = self.job, self.outcome.at if self.outcome else self.now
        if self.kept_until:
            end = max(end, min(self.now, self.kept_until))
        if self.move and self.kept and (handover := self.kept.handover):  # later moves are the next run's
            return handover.used.since(job.on.used if job.on else Usage())
        if self.move:
            return moves.usage(job, self.move, end, self._has_started_since_move)
        if job.failover:  # a trial has no moves of its own, and a run that has none never had a VM
            spans = [(one.start, one.close.at if one.close else end) for one in self.history.attempts]
            seconds = [(job.placement(start.placement), job.nodes * max(0, at - start.at)) for start, at in spans]
            usd = sum((placement.hourly_usd or 0) * each / 3600 for placement, each in seconds)
            return Usage(sum(each for _, each in seconds), usd)
        if job.queued or (self.outcome and not self.outcome.billed):
            return Usage()
        waited = min(self.seconds, max(0.0, (self.history.granted or end) - job.created)) if job.flex_start else 0
        billed = max(0.0, end - job.created) - waited
        return Usage(job.nodes * billed, (job.hourly_usd or 0) * billed / 3600, waited)

    @property
    def node_hours(self) -> float:
        return self.usage.vm_seconds / 3600

    @property
    def cost_usd(self) -> float | None:
        """The list price of each VM for as long as it existed. Without placements, that is from launch to end."""
        usage = self.usage
        used = {self.move.placement if self.move else 0, *(one.start.placement for one in self.history.attempts)}
        is_priced = all(self.job.placement(number).hourly_usd is not None for number in used)
        return usage.usd if is_priced or not usage.vm_seconds else None


def status(job: Job, history: History, evidence: LivenessEvidence, now: float) -> Status:
    outcome = history.outcome or infer_outcome(job, history, evidence, now)
    recent = sum(now - moment < job.timings.lost_after for moment in evidence.heartbeats)
    seen = Status(job, history, outcome, 0 if outcome else min(recent, job.nodes), now, move=evidence.move)
    if seen.is_waiting and evidence.move:  # the watchdog has counted the VMs, and a heartbeat outlives its VM
        return replace(seen, nodes_up=min(seen.nodes_up, evidence.move.vms))
    return seen


def infer_outcome(job: Job, history: History, evidence: LivenessEvidence, now: float) -> Outcome | None:
    """The watchdog writes no outcome, so a reader works out whether and why it has deleted the groups."""
    overdue = deadline_of(job, history) + job.timings.overdue
    silent = (evidence.lease_expires or job.created + job.timings.lease) + job.timings.recheck
    if evidence.move:
        silent = max(silent, moves.alive_until(job, evidence.move) + job.timings.recheck)
    deleted_at = silent if job.queued else min(overdue, silent)
    if job.after and history.granted is None and not (evidence.ended or history.stop):
        message = f"It waited for {job.after.run}, and nothing told it that that run had ended. It never had a VM."
        return None if now < overdue else Outcome(overdue, Reason.EARLIER_RUN_FAILED, message, billed=False)
    if ended := evidence.ended:
        deleted_at = silent = min(now, job.launched + ended.at)
    if evidence.boot_failure and not history.stop:
        return Outcome(evidence.boot_failure.at, Reason.BOOT_FAILED, boot_message(evidence.boot_failure))
    if now < deleted_at:
        return None
    if history.stop:
        return history.stop.outcome(deleted_at)
    if job.queued:
        return Outcome(
            deleted_at, Reason.LOST, "Its launcher stopped while it was queued. Launch it again.", billed=False
        )
    reason = ended.reason if ended else None
    is_waiting = bool(evidence.move and evidence.move.state != COMPLETE)
    if reason is Reason.NO_CAPACITY or (not ended and is_waiting and overdue <= silent):
        return Outcome(deleted_at, Reason.NO_CAPACITY, _no_capacity_message(job, history, deleted_at))
    if reason is Reason.COST_LIMIT:
        return Outcome(deleted_at, reason, limit_message(job, reason))
    if reason and reason not in (Reason.LOST, Reason.BOOT_FAILED, Reason.COMPLETED):
        return Outcome(deleted_at, reason, "Whoever ended it was interrupted. 'trainctl gc' removes what is left.")
    if not ended and is_waiting:
        return Outcome(deleted_at, Reason.LOST, "It was waiting for VMs, and its watchdog stopped looking for them.")
    if job.flex_start and not evidence.heartbeats:
        message = "Flex-start gave no VMs within limits.capacity_wait. Allow more time, or try another zone."
        return Outcome(deleted_at, Reason.NO_CAPACITY, message, billed=False)
    if not evidence.heartbeats:
        message = (
            "No node ever reported: the cloud gave no VM, or boot stopped before trainctl's service ran. "
            "Check that the boot image is Ubuntu with cloud-init, and that its network reaches the bucket."
        )
        return Outcome(deleted_at, Reason.BOOT_FAILED, message)
    if overdue <= silent:
        return Outcome(deleted_at, job.deadline_reason, time_limit_message(job, history))
    return Outcome(deleted_at, Reason.LOST, "Every node fell silent, and none came back.")


def boot_message(failure: BootFailure) -> str:
    return f"The agent could not start on {failure.vm}: {failure.message}"


def _no_capacity_message(job: Job, history: History, ended: float) -> str:
    is_early = ended < deadline_of(job, history)
    limit = "limits.capacity_wait" if is_early and job.failover and job.failover.capacity_wait else "limits.time"
    advice = "Allow more time, or other machines or regions."
    if history.checkpoints:
        advice += f" To go on, run 'trainctl resume {keys.launch_of(job.id)} --queue'."
    return f"No placement gave enough VMs within {limit}. {advice}"
