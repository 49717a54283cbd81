"""The decision log's entries, and the history that replaying them gives."""

import typing
from dataclasses import dataclass, replace

from trainctl.errors import RecordError
from trainctl.records import codec
from trainctl.records.nodes import Failure
from trainctl.records.reasons import Reason, Word
from trainctl.records.succession import Usage

FINAL = 10**9
"""An attempt's last checkpoint is published in the round of this number."""


class Cause(Word):
    """Why an attempt ended."""

    FAILED = "failed"
    NOTICE = "notice"
    LOST = "lost"


@dataclass(frozen=True)
class Member:
    node: str
    vm: str
    address: str
    born: float
    port: int = 0
    """This port is free on the node."""
    key: str = ""


@dataclass(frozen=True)
class Start:
    """One start of the job on a fixed list of nodes, in rank order."""

    at: float
    attempt: int
    members: tuple[Member, ...]
    port: int
    checkpoint: str | None = None
    """Every member has restored this manifest."""
    placement: int = 0


@dataclass(frozen=True)
class End:
    """The attempt cannot succeed, so every rank is to stop. `cause` is provisional."""

    at: float
    attempt: int
    cause: Cause
    rank: int
    grace: float = 0
    """After a notice, the job has this many seconds to save, on every node."""


@dataclass(frozen=True)
class Close:
    """Every rank has stopped or is lost. `cause` is final: only `failed` spends a retry."""

    at: float
    attempt: int
    cause: Cause
    failures: tuple[Failure, ...] = ()
    step: int | None = None
    """The job had reached this step."""
    falls_back: bool = False
    """It failed soon after it began from a provisional restore point. That point is given up, and no retry is spent."""
    blames_hardware: bool = False
    """A node had a hardware fault, and is replaced. No retry is spent."""
    is_step_final: bool = False
    """If it is not, and `step` is None, the first node's last heartbeat may have the step."""


@dataclass(frozen=True)
class Propose:
    """A node has something new in its checkpoint folder, so every node is to offer its own."""

    at: float
    attempt: int
    round: int
    rank: int
    step: int | None
    """This is the step of the library's checkpoint that the nodes are to offer."""


@dataclass(frozen=True)
class Checkpoint:
    """The end of a round. A run that resumes another begins with entries of attempt 0."""

    at: float
    attempt: int
    round: int
    manifest: str | None
    """This is the new restore point, if there is one."""
    step: int | None = None
    bytes: int = 0
    probation: float = 0
    """A provisional point is proven once a job has run on from it for this many seconds. Others have 0."""
    inherits: bool = False
    """It is provisional only because it still holds the provisional save that its attempt began from."""
    incomplete: str | None = None
    """This says why no job may start from the point."""
    lacks: str | None = None
    """This file of the previous save has no counterpart in the point, though the folders were quiet."""
    clash: str | None = None
    """Two nodes had different files under this path."""
    logs: str | None = None
    """This is the manifest of the logs in the checkpoint folders, if they have changed."""
    is_sharded: bool = False
    """The point has files that only the node of one rank restores."""


@dataclass(frozen=True)
class Lineup:
    """The VMs of the next attempt, in rank order. A node must know its rank to restore a sharded point."""

    at: float
    vms: tuple[str, ...]


@dataclass(frozen=True)
class Granted:
    """The run's time limit counts from this moment: its flex-start VMs came, or the run that it waited for ended."""

    at: float


@dataclass(frozen=True)
class Reject:
    """A published checkpoint is damaged, so the one before it counts again."""

    at: float
    manifest: str
    message: str


@dataclass(frozen=True)
class Extend:
    at: float
    seconds: float
    by: str
    is_wait: bool = False
    """The run that this one waits for was extended, so this one may start, and end, that much later."""


@dataclass(frozen=True)
class Handover:
    """Kept nodes have gone to another run. Like an outcome, this ends their log."""

    at: float
    run: str
    used: Usage
    """The totals of the groups, over all runs so far."""


@dataclass(frozen=True)
class Idle:
    """No GPU of the attempt has been used for a while."""

    at: float
    attempt: int
    since: float | None
    """This is None when a GPU is in use again."""


@dataclass(frozen=True)
class Stall:
    """No node of the attempt has made progress for unusually long."""

    at: float
    attempt: int
    since: float | None
    """This is None when there is progress again."""


@dataclass(frozen=True)
class StackRequest:
    """Someone asks for the Python stacks on one node, or with no rank, on all."""

    at: float
    attempt: int
    rank: int | None
    token: str


@dataclass(frozen=True)
class SshRequest:
    """Someone asks to log in to a VM with this public key."""

    at: float
    vm: str
    key: str
    token: str
    by: str


@dataclass(frozen=True)
class Stop:
    """The run is to end as soon as its ranks have stopped."""

    at: float
    reason: Reason
    message: str
    failures: tuple[Failure, ...] = ()

    def outcome(self, at: float) -> "Outcome":
        return Outcome(at, self.reason, self.message, self.failures)


@dataclass(frozen=True)
class Outcome:
    """How the run ended. Nothing follows it."""

    at: float
    reason: Reason
    message: str
    failures: tuple[Failure, ...] = ()
    billed: bool = True
    """This is False if the run ended before it had any VM."""


Entry = (
    Start
    | End
    | Close
    | Propose
    | Checkpoint
    | Lineup
    | Granted
    | Reject
    | Extend
    | Handover
    | Idle
    | Stall
    | StackRequest
    | SshRequest
    | Stop
    | Outcome
)
_KINDS: dict[str, type[Entry]] = {
    "start": Start,
    "end": End,
    "close": Close,
    "propose": Propose,
    "checkpoint": Checkpoint,
    "lineup": Lineup,
    "granted": Granted,
    "reject": Reject,
    "extend": Extend,
    "handover": Handover,
    "idle": Idle,
    "stall": Stall,
    "stacks": StackRequest,
    "visit": SshRequest,  # live runs of the last release use this kind
    "stop": Stop,
    "outcome": Outcome,
}
"""These names are stored, so they must not change when a class is renamed."""
_NAMES = {kind: name for name, kind in _KINDS.items()}


def encode_entry(entry: Entry) -> bytes:
    return codec.encode(entry, kind=_NAMES[type(entry)])


def decode_entry(data: bytes, where: str) -> Entry:
    fields = codec.parse(data, where)
    kind = _KINDS.get(fields.get("kind", ""))
    if kind is None:
        raise RecordError(f"{where} is of a kind that this release does not know. Upgrade trainctl.")
    return codec.build(kind, fields, where)


@dataclass(frozen=True)
class Attempt:
    start: Start
    end: End | None = None
    close: Close | None = None
    proposal: Propose | None = None
    """This proposal began the round that is open."""
    rounds: int = 0
    """This is the number of the last round that has ended."""
    saved: bool = False
    logs: str | None = None
    """The attempt began with this manifest of logs."""
    on_trial: Checkpoint | None = None
    """The attempt began from this provisional point. It becomes None once the point is proven."""

    @property
    def number(self) -> int:
        return self.start.attempt

    def rank_of(self, node: str) -> int | None:
        return next((rank for rank, member in enumerate(self.start.members) if member.node == node), None)


@dataclass(frozen=True)
class History:
    """The run's state: the log, replayed."""

    length: int = 0
    attempts: tuple[Attempt, ...] = ()
    stop: Stop | None = None
    outcome: Outcome | None = None
    checkpoints: tuple[Checkpoint, ...] = ()
    """These are the published points, oldest first. A snapshot leaves out old ones that nothing refers to."""
    points: int = 0
    """This counts all points that were ever published."""
    largest_growth: int = 0
    """No point had more bytes than this beyond the one before it."""
    lineup: Lineup | None = None
    """These VMs have the ranks, from the last attempt or a later `Lineup`."""
    granted: float | None = None
    rejections: tuple[Reject, ...] = ()
    proven: frozenset[str | None] = frozenset()
    """A job has since run on from the provisional points with these manifests."""
    abandoned: tuple[Checkpoint, ...] = ()
    """A job could not start from these provisional points."""
    incomplete: tuple[Checkpoint, ...] = ()
    """Interrupted saves left these. They are not among `checkpoints`."""
    logs: tuple[str, ...] = ()
    """These are the manifests of the logs, oldest first."""
    extended: float = 0
    postponed: float = 0
    handover: Handover | None = None
    idles: tuple[Idle, ...] = ()
    stalls: tuple[Stall, ...] = ()
    stack_requests: tuple[StackRequest, ...] = ()
    ssh_requests: tuple[SshRequest, ...] = ()

    def after(self, entry: Entry) -> "History":
        grown = replace(self, length=self.length + 1).as_of(entry.at)
        match entry:
            case Start():
                point = next((old for old in reversed(self.checkpoints) if old.manifest == entry.checkpoint), None)
                on_trial = point if point and self.is_provisional(point) else None
                attempt = Attempt(entry, logs=self.newest_logs, on_trial=on_trial)
                lineup = Lineup(entry.at, tuple(member.vm for member in entry.members))
                return replace(grown, attempts=(*self.attempts, attempt), lineup=lineup)
            case End():
                return grown._amended(end=entry)
            case Close():
                if entry.falls_back and (on_trial := self.attempts[-1].on_trial):
                    heirs = [point for point in self.checkpoints if point.attempt == entry.attempt]
                    grown = replace(grown, abandoned=(*self.abandoned, *heirs, on_trial))
                return grown._amended(close=entry)
            case Propose():
                return grown._amended(proposal=entry)
            case Checkpoint():
                return grown._with_checkpoint(entry)
            case Lineup():
                return replace(grown, lineup=entry)
            case Granted():
                return replace(grown, granted=entry.at)
            case Reject():
                return replace(grown, rejections=(*self.rejections, entry))
            case Handover():
                return replace(grown, handover=entry)
            case Extend(is_wait=True):
                return replace(grown, postponed=self.postponed + entry.seconds)
            case Extend():
                return replace(grown, extended=self.extended + entry.seconds)
            case Idle():
                return replace(grown, idles=(*self.idles, entry))
            case Stall():
                return replace(grown, stalls=(*self.stalls, entry))
            case StackRequest():
                return replace(grown, stack_requests=(*self.stack_requests, entry))
            case SshRequest():
                return replace(grown, ssh_requests=(*self.ssh_requests, entry))
            case Stop():
                return replace(grown, stop=entry)
            case Outcome():
                if entry.reason is Reason.COMPLETED and self.attempts:
                    grown = grown._with_proof()
                return replace(grown, outcome=entry)

    def _amended(self, **changes: typing.Any) -> "History":
        return replace(self, attempts=(*self.attempts[:-1], replace(self.attempts[-1], **changes)))

    def _with_checkpoint(self, entry: Checkpoint) -> "History":
        history = replace(self, logs=(*self.logs, entry.logs)) if entry.logs else self
        is_point = bool(entry.manifest and not entry.incomplete)
        if is_point:
            growth = max(self.largest_growth, entry.bytes - (self.checkpoints[-1].bytes if self.checkpoints else 0))
            checkpoints = (*self.checkpoints, entry)
            history = replace(history, checkpoints=checkpoints, points=self.points + 1, largest_growth=growth)
        elif entry.manifest:
            history = replace(history, incomplete=(*self.incomplete, entry))
        if not entry.attempt:
            return history
        if is_point and not entry.inherits:  # the job has got as far as a save of its own
            history = history._with_proof()
        return history._amended(proposal=None, rounds=entry.round, saved=self.attempts[-1].saved or is_point)

    def as_of(self, now: float) -> "History":
        """Returns the history with the provisional point proven, if the job has run on from it long enough by now."""
        attempt = None if self.outcome else self.open_attempt
        if attempt and attempt.on_trial and not attempt.end and now - attempt.start.at >= attempt.on_trial.probation:
            return self._with_proof()
        return self

    def _with_proof(self) -> "History":
        if not (attempt := self.attempts[-1]).on_trial:
            return self
        heirs = [point for point in self.checkpoints if point.attempt == attempt.number and point.inherits]
        proven = self.proven | {point.manifest for point in (attempt.on_trial, *heirs)}
        return replace(self, proven=proven)._amended(on_trial=None)

    def is_provisional(self, point: Checkpoint) -> bool:
        return bool(point.probation) and point.manifest not in self.proven

    def usable(self, keep: int) -> list[Checkpoint]:
        """Returns the restore points that a job may start from, newest first.

        The bucket holds the newest `keep` proven points, and provisional ones beside them, so that those displace none.
        """
        unusable = {entry.manifest for entry in self.rejections} | {point.manifest for point in self.abandoned}
        points, proven, provisional = [], 0, 0
        for point in reversed(self.checkpoints):
            if point.probation:
                provisional += 1
            if not self.is_provisional(point):
                proven += 1
            elif provisional > max(keep, 2):
                continue
            if point.manifest not in unusable:
                points.append(point)
            if proven == keep:
                break
        return points

    def kept(self, keep: int) -> list[Checkpoint]:
        """Returns the points that can be downloaded, as `status` numbers them. The usable ones come first."""
        tried = [point for point in self.abandoned if any(attempt.on_trial == point for attempt in self.attempts)]
        return self.usable(keep) + sorted((*tried[-2:], *self.incomplete[-1:]), key=lambda point: -point.at)

    def resume_from(self, keep: int) -> str | None:
        return next((point.manifest for point in self.usable(keep)), None)

    def resumes_sharded(self, keep: int) -> bool:
        return any(point.is_sharded for point in self.usable(keep)[:1])

    @property
    def newest_logs(self) -> str | None:
        return self.logs[-1] if self.logs else None

    def is_running(self, number: int) -> bool:
        """Says whether this attempt is the open one, and nothing has begun to end it or the run."""
        attempt = self.open_attempt
        return bool(attempt and attempt.number == number and not attempt.end and not self.ending)

    @property
    def open_attempt(self) -> Attempt | None:
        return self.attempts[-1] if self.attempts and not self.attempts[-1].close else None

    @property
    def ranks(self) -> dict[tuple[int, str], int]:
        """Maps an attempt and a VM to the rank. Setup, which is attempt 0, takes the VM's first rank."""
        ranks: dict[tuple[int, str], int] = {}
        for attempt in self.attempts:
            for rank, member in enumerate(attempt.start.members):
                ranks[attempt.number, member.vm] = rank
                ranks.setdefault((0, member.vm), rank)
        return ranks

    @property
    def idle_since(self) -> float | None:
        attempt = None if self.ending else self.open_attempt
        return self.idles[-1].since if self.idles and attempt and self.idles[-1].attempt == attempt.number else None

    @property
    def stall(self) -> Stall | None:
        """Returns the entry that says that the running attempt makes no progress, while that holds."""
        attempt, last = None if self.ending else self.open_attempt, self.stalls[-1] if self.stalls else None
        return last if last and last.since and attempt and last.attempt == attempt.number else None

    @property
    def next_attempt(self) -> int:
        return len(self.attempts) + 1

    @property
    def causes(self) -> list[Cause]:
        return [attempt.close.cause for attempt in self.attempts if attempt.close]

    @property
    def failures(self) -> int:
        """Counts the attempts that have failed in a way that needs a retry."""
        closes = [attempt.close for attempt in self.attempts if attempt.close]
        return sum(close.cause is Cause.FAILED and not (close.falls_back or close.blames_hardware) for close in closes)

    @property
    def preemptions(self) -> int:
        return sum(cause is not Cause.FAILED for cause in self.causes)

    @property
    def is_closed(self) -> bool:
        return bool(self.outcome or self.handover)

    @property
    def deadline_moved(self) -> float:
        """The watchdog's deadline is this much later than at the launch."""
        return self.extended + self.postponed

    @property
    def ending(self) -> bool:
        return bool(self.stop or self.outcome)
