"""The decision log's entries, and the history that replaying them gives."""

from dataclasses import dataclass, replace

from trainctl.errors import RecordError
from trainctl.records import codec
from trainctl.records.nodes import Failure
from trainctl.records.reasons import Reason, Word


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


@dataclass(frozen=True)
class Start:
    """One start of the job on a fixed list of nodes, in rank order."""

    at: float
    attempt: int
    members: tuple[Member, ...]
    port: int


@dataclass(frozen=True)
class End:
    """The attempt cannot succeed, so every rank is to stop. `cause` is the first impression."""

    at: float
    attempt: int
    cause: Cause
    rank: int


@dataclass(frozen=True)
class Close:
    """Every rank has stopped or is lost. `cause` is the final judgement: only `failed` spends a retry."""

    at: float
    attempt: int
    cause: Cause
    failures: tuple[Failure, ...] = ()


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
    """False if the run ended before it had any VM."""


Entry = Start | End | Close | Stop | Outcome
_KINDS: dict[str, type[Entry]] = {"start": Start, "end": End, "close": Close, "stop": Stop, "outcome": Outcome}


def encode_entry(entry: Entry) -> bytes:
    return codec.encode(entry, kind=type(entry).__name__.lower())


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

    def after(self, entry: Entry) -> "History":
        grown = replace(self, length=self.length + 1)
        match entry:
            case Start():
                return replace(grown, attempts=(*self.attempts, Attempt(entry)))
            case End():
                return replace(grown, attempts=(*self.attempts[:-1], replace(self.attempts[-1], end=entry)))
            case Close():
                return replace(grown, attempts=(*self.attempts[:-1], replace(self.attempts[-1], close=entry)))
            case Stop():
                return replace(grown, stop=entry)
            case Outcome():
                return replace(grown, outcome=entry)

    @property
    def open_attempt(self) -> Attempt | None:
        return self.attempts[-1] if self.attempts and not self.attempts[-1].close else None

    @property
    def next_attempt(self) -> int:
        return len(self.attempts) + 1

    @property
    def causes(self) -> list[Cause]:
        """The judgement on each closed attempt, oldest first."""
        return [attempt.close.cause for attempt in self.attempts if attempt.close]

    @property
    def ending(self) -> bool:
        return bool(self.stop or self.outcome)
