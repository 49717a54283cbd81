"""Every decision that an agent makes, as a pure function of what it knows. docs/architecture.md has the rules."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field

from trainctl.agent.runtime.state import Restore, Task
from trainctl.records.deadlines import deadline_of, ends_with_its_vms, stop_at_limit
from trainctl.records.faults import Fault
from trainctl.records.job import Job
from trainctl.records.log import (
    FINAL,
    Attempt,
    Cause,
    Close,
    End,
    Entry,
    Granted,
    History,
    Lineup,
    Member,
    Outcome,
    Propose,
    Reject,
    Start,
    Stop,
)
from trainctl.records.nodes import BootFailure, Failure, Heartbeat, Phase, RankResult, Verdict, by_number
from trainctl.records.reasons import Reason
from trainctl.records.status import boot_message

MAX_LOSSES_IN_A_ROW = 5
MAX_FAILURES_KEPT = 3
MAX_FREE_REPLACEMENTS = 3


@dataclass(frozen=True)
class NodeState:
    node: str
    task: Task | None = None
    setup_failure: Stop | None = None
    noticed: bool = False
    """The cloud is taking this node away."""
    grace: float = 0
    """The notice leaves the job this many seconds."""
    paused: bool = False
    """The agent itself was frozen lately, so the job's failure may be the node's fault."""
    checked: int = 0
    """The node has checked for a notice after the last upload of this attempt."""
    marked: int = 0
    """The node has written its result for this attempt."""
    merged: int = 0
    """The node has merged the final offers of this attempt."""
    prepared: bool = True
    restoring: Restore | None = None
    """This is the last restore that was begun."""
    damage: Reject | None = None
    """This is the damage that the last restore found."""
    vm: str = ""
    booted: float = 0
    """The VM first booted at this time."""


@dataclass(frozen=True)
class Peers:
    """What a leader knows of the cluster, itself included."""

    live: tuple[Heartbeat, ...] = ()
    silent: frozenset[str] = frozenset()
    short_for: float = 0
    """Too few nodes have been alive for this many seconds."""
    boot_failure: BootFailure | None = None


@dataclass(frozen=True)
class ClusterView:
    job: Job
    history: History
    me: NodeState
    now: float
    peers: Peers | None = None
    """This is None unless the node is a leader."""
    marks: Mapping[int, RankResult] = field(default_factory=dict)
    """These are the open attempt's results by rank. They are read after the heartbeats, so a lost node's is there."""
    offered: frozenset[int] = frozenset()
    """These ranks have made their offer. It is filled in if this node has proposed the open round."""
    placement: int | None = 0
    """An attempt may start only here. It is None if that is nowhere, or not known."""
    is_over_budget: bool = False

    @property
    def deadline(self) -> float:
        return deadline_of(self.job, self.history)


@dataclass(frozen=True)
class StartCommand:
    start: Start
    rank: int


@dataclass(frozen=True)
class Signal:
    """Send SIGTERM to the ranks now, and SIGKILL to everything after the grace."""

    grace: float
    patient: bool = False
    """Wait beyond the grace while the library is writing a checkpoint."""


@dataclass(frozen=True)
class SendManifest:
    proposal: Propose


@dataclass(frozen=True)
class Merge:
    """Publish what the offers of this round make."""

    attempt: int
    round: int
    finished: tuple[int, ...]
    """These ranks have written their result."""


@dataclass(frozen=True)
class CheckNotice:
    attempt: int


@dataclass(frozen=True)
class PutResult:
    attempt: int
    rank: int
    mark: RankResult


@dataclass(frozen=True)
class Append:
    entry: Entry


@dataclass(frozen=True)
class Leave:
    """This node is going, and the run goes on."""


@dataclass(frozen=True)
class Finish:
    """The run has its outcome: expire the lease and delete the group."""


Action = StartCommand | Signal | SendManifest | Merge | Restore | CheckNotice | PutResult | Append | Leave | Finish


def decide(world: ClusterView) -> Action | None:
    """Returns the most urgent action. Signals come first, as they must not wait for the bucket."""
    if world.history.outcome:
        return Finish()
    return (
        _signal(world)
        or _stop(world)
        or _own_part(world)
        or _publish(world)
        or _conclude(world)
        or _restore(world)
        or _leave(world)
    )


def _signal(world: ClusterView) -> Signal | None:
    task, attempt, timings = world.me.task, world.history.open_attempt, world.job.timings
    if task is None or task.signalled or task.exited:
        return None
    if attempt is None or attempt.number != task.attempt:
        return Signal(0)  # given up for lost: another node may hold this rank by now
    if world.now >= world.deadline and ends_with_its_vms(world.job, world.history):
        return Signal(max(timings.grace, timings.last_save / 2))
    if world.history.stop or world.now >= world.deadline:
        return Signal(timings.grace)
    if world.me.noticed:
        return Signal(max(timings.grace, world.me.grace), patient=True)
    if attempt.end is None:
        return None
    if attempt.end.cause is Cause.FAILED:
        return Signal(timings.failure_grace, patient=True)
    return Signal(max(timings.grace, attempt.end.grace), patient=True)


def _stop(world: ClusterView) -> Append | None:
    job, me, peers, now = world.job, world.me, world.peers, world.now
    if world.history.stop:
        return None
    if job.flex_start and world.history.granted is None:
        return Append(Granted(me.booted))
    if stop := stop_at_limit(job, world.history, world.is_over_budget, now):
        return Append(stop)
    if me.setup_failure and not me.noticed:
        return Append(me.setup_failure)
    if peers and not world.history.open_attempt:
        if peers.boot_failure:
            return Append(Stop(now, Reason.BOOT_FAILED, boot_message(peers.boot_failure)))
        if peers.short_for > job.capacity_wait:
            up = len(present(peers.live))
            message = f"Only {up} of {job.nodes} nodes came up within limits.capacity_wait. Try another zone."
            if job.flex_start:
                advice = f"To go on, run 'trainctl resume {job.id}'."
                message = f"Only {up} of {job.nodes} nodes are up, and flex-start replaces no VM. {advice}"
            return Append(Stop(now, Reason.NO_CAPACITY, message))
    return None


def _own_part(world: ClusterView) -> Action | None:
    attempt, me = world.history.open_attempt, world.me
    if attempt is None or me.marked == attempt.number or (rank := attempt.rank_of(me.node)) is None:
        return None
    task = me.task if me.task and me.task.attempt == attempt.number else None
    if not (attempt.end or world.history.stop):
        if me.noticed or (task and task.signalled):
            return Append(End(world.now, attempt.number, Cause.NOTICE, rank, me.grace))
        if task is None:
            return StartCommand(attempt.start, rank)
        if task.failure:
            return Append(End(world.now, attempt.number, Cause.FAILED, rank))
    if task and not task.flushed:
        return None
    if me.checked != attempt.number:
        return CheckNotice(attempt.number)
    return _mark(world, attempt.number, rank, task)


def _mark(world: ClusterView, attempt: int, rank: int, task: Task | None) -> PutResult | Append:
    noticed = RankResult(Verdict.NOTICED, step=task.step if task else None)
    if world.me.noticed:
        return PutResult(attempt, rank, noticed)
    if task and not task.signalled and not task.failure:
        if not task.upload_error:
            return PutResult(attempt, rank, RankResult(Verdict.DONE))
        if not world.history.stop:
            message = f"The command succeeded on node {rank}, but an upload failed. {task.upload_error}"
            return Append(Stop(world.now, Reason.UPLOAD_FAILED, message))
    if world.me.paused:
        return PutResult(attempt, rank, noticed)
    return PutResult(attempt, rank, RankResult(Verdict.CLEAN, task.failure if task else None, noticed.step))


def _publish(world: ClusterView) -> Action | None:
    """Takes part in checkpoint rounds while the job runs. A round ends only when every node has made its offer."""
    attempt, task = world.history.open_attempt, world.me.task
    if not attempt or attempt.end or world.history.stop or not task or task.attempt != attempt.number:
        return None
    rank, proposal = attempt.rank_of(world.me.node), attempt.proposal
    if rank is None or attempt.rounds == FINAL:
        return None
    if proposal is None:
        wanted = task.has_news and not task.exited
        return Append(Propose(world.now, attempt.number, attempt.rounds + 1, rank, task.saved_step)) if wanted else None
    if task.offering < proposal.round and not (task.exited or task.is_starting):
        return SendManifest(proposal)
    if merges(attempt, rank, world.peers) and len(world.offered | world.marks.keys()) == world.job.nodes:
        return Merge(attempt.number, proposal.round, tuple(world.marks))
    return None


def merges(attempt: Attempt, rank: int | None, peers: Peers | None) -> bool:
    """Says whether this node should end the open round. Leaders do too, as a finished proposer may be gone."""
    return attempt.proposal is not None and (rank == attempt.proposal.rank or peers is not None)


def _conclude(world: ClusterView) -> Append | Merge | None:
    attempt = world.history.open_attempt
    entry = _conclude_attempt(world, attempt) if attempt else _conclude_run(world) or _start(world)
    is_last_word = attempt and isinstance(entry, Close | Outcome)
    if attempt and is_last_word and attempt.rounds != FINAL and world.me.merged != attempt.number:
        return Merge(attempt.number, FINAL, tuple(world.marks))
    return Append(entry) if entry else None


def _conclude_attempt(world: ClusterView, attempt: Attempt) -> Entry | None:
    ranks, marks, now = range(len(attempt.start.members)), world.marks, world.now
    if all(rank in marks and marks[rank].verdict is Verdict.DONE for rank in ranks):
        return Outcome(now, Reason.COMPLETED, "The command succeeded on every node.")
    lost = [rank for rank in lost_ranks(attempt, world.peers) if rank not in marks]
    if not (attempt.end or world.history.stop):
        return End(now, attempt.number, Cause.LOST, lost[0]) if lost else None
    if not all(rank in marks or rank in lost for rank in ranks):
        return None
    if world.history.stop:
        return world.history.stop.outcome(now)
    assert attempt.end
    step = max((mark.step for mark in marks.values() if mark.step is not None), default=None)
    if attempt.end.cause is Cause.NOTICE or any(mark.verdict is Verdict.NOTICED for mark in marks.values()):
        return Close(now, attempt.number, Cause.NOTICE, step=step)
    if attempt.end.cause is Cause.LOST or lost:
        return Close(now, attempt.number, Cause.LOST, step=step)
    failures = tuple(sorted((mark.failure for mark in marks.values() if mark.failure), key=_blame)[:MAX_FAILURES_KEPT])
    if failures and failures[0].is_hardware and not _keeps_breaking_nodes(world.history):
        return Close(now, attempt.number, Cause.FAILED, failures, step, blames_hardware=True)
    return Close(now, attempt.number, Cause.FAILED, failures, step, bool(attempt.on_trial))


def _blame(failure: Failure) -> tuple[bool, bool, float]:
    """One rank's crash soon breaks the others' connections, so the earliest failure is the likeliest cause."""
    return not failure.is_hardware, bool(failure.fault and failure.fault.is_consequence), failure.at


def _keeps_breaking_nodes(history: History) -> bool:
    """If every new node fails so with nothing saved, the job is the likelier cause, and must not run for ever."""
    *earlier, present = history.attempts[-MAX_FREE_REPLACEMENTS - 1 :]
    in_vain = [one for one in earlier if one.close and not one.saved and any(f.is_hardware for f in one.close.failures)]
    return len(in_vain) == MAX_FREE_REPLACEMENTS and not present.saved


def _conclude_run(world: ClusterView) -> Outcome | None:
    history, causes = world.history, world.history.causes
    if history.stop:
        return history.stop.outcome(world.now)
    if history.failures > world.job.retries:
        return out_of_retries(history, world.now)
    saved = any(attempt.saved for attempt in history.attempts[-MAX_LOSSES_IN_A_ROW:])
    if causes[-MAX_LOSSES_IN_A_ROW:] == [Cause.LOST] * MAX_LOSSES_IN_A_ROW and not saved:
        message = (
            f"A node vanished without notice in {MAX_LOSSES_IN_A_ROW} attempts in a row, with no new checkpoint. "
            "The job may be killing its node: check its use of memory and disk."
        )
        return Outcome(world.now, Reason.LOST, message)
    return None


def out_of_retries(history: History, now: float) -> Outcome:
    close = history.attempts[-1].close
    assert close
    first = close.failures[0]
    reason = Reason.STALLED if first.fault is Fault.STALLED else Reason.COMMAND_FAILED
    return Outcome(now, reason, first.message, close.failures)


def _start(world: ClusterView) -> Start | Lineup | None:
    history, job = world.history, world.job
    number, manifest = history.next_attempt, history.resume_from(job.keep)
    beats = [beat for beat in present(world.peers.live) if beat.placement == world.placement] if world.peers else []
    is_sharded = history.resumes_sharded(job.keep)

    def is_ready(beat: Heartbeat) -> bool:
        return (beat.phase, beat.ready_for, beat.restored) == (Phase.READY, number, manifest)

    ranked = _ranked(beats if is_sharded else list(filter(is_ready, beats)), history.lineup, job.nodes)
    if ranked is None:
        return None
    if is_sharded:
        vms, lineup = tuple(beat.vm for beat in ranked), history.lineup
        if not lineup or lineup.vms != vms:  # two leaders may disagree for a moment, and must not fill the log
            return None if lineup and 0 <= world.now - lineup.at < job.timings.heartbeat else Lineup(world.now, vms)
        if not all(is_ready(beat) and beat.restored_rank == rank for rank, beat in enumerate(ranked)):
            return None
    members = tuple(Member(beat.node, beat.vm, beat.address, beat.born, beat.port, beat.key) for beat in ranked)
    return Start(world.now, number, members, ranked[0].port, manifest, ranked[0].placement)


def _ranked(beats: list[Heartbeat], earlier: Lineup | None, nodes: int) -> list[Heartbeat] | None:
    """A VM keeps its rank, whose outputs are on its disk. VMs with new names take the ranks that are left."""
    if len(beats) < nodes:
        return None
    if earlier is None:
        return beats[:nodes]
    by_vm, had_rank = {beat.vm: beat for beat in beats}, set(earlier.vms)
    newcomers = (beat for beat in beats if beat.vm not in had_rank)
    return [by_vm.get(vm) or next(newcomers) for vm in earlier.vms]


def _restore(world: ClusterView) -> Restore | Append | None:
    me, history, rank = world.me, world.history, None
    if history.open_attempt or history.stop or me.noticed or not me.prepared or (me.task and not me.task.flushed):
        return None
    if history.resumes_sharded(world.job.keep):
        if not history.lineup or me.vm not in history.lineup.vms:
            return None
        rank = history.lineup.vms.index(me.vm)
    wanted = Restore(history.next_attempt, history.resume_from(world.job.keep), rank)
    if me.restoring != wanted:
        return wanted
    return Append(me.damage) if me.damage and me.damage.manifest == wanted.manifest else None


def _leave(world: ClusterView) -> Leave | None:
    task = world.me.task
    return Leave() if world.me.noticed and (task is None or task.flushed) else None


def present(beats: Iterable[Heartbeat]) -> list[Heartbeat]:
    """Returns the newest node of each VM that is staying, in the order of the VMs' names."""
    newest = {beat.vm: beat for beat in sorted(beats, key=lambda beat: beat.born)}
    staying = (beat for beat in newest.values() if beat.phase is not Phase.LEAVING)
    return sorted(staying, key=lambda beat: by_number(beat.vm))


def lost_ranks(attempt: Attempt, peers: Peers | None) -> list[int]:
    """Returns the ranks whose node is silent, or whose VM has a newer node."""
    if peers is None:
        return []
    newest = {beat.vm: beat.born for beat in sorted(peers.live, key=lambda beat: beat.born)}
    return [
        rank
        for rank, member in enumerate(attempt.start.members)
        if member.node in peers.silent or newest.get(member.vm, member.born) > member.born
    ]
