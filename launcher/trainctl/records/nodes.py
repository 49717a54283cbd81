"""What one node says about itself."""

import re
from dataclasses import dataclass

from trainctl.records.faults import Fault
from trainctl.records.reasons import Word

SSH_PORT = 2222
"""The server that a node starts for `trainctl ssh` listens on this port."""


class Phase(Word):
    STAGING = "staging"
    SETUP = "setup"
    RESTORING = "restoring"
    READY = "ready"
    RUNNING = "running"
    LEAVING = "leaving"


@dataclass(frozen=True)
class Heartbeat:
    node: str
    """This id is random for each start of an agent, because a replaced VM keeps its name."""
    vm: str
    address: str
    born: float
    counter: int
    phase: Phase
    ready_for: int
    """The node would join this attempt. The number keeps an old heartbeat out of a new `start`."""
    port: int
    """This port is free on the node, in case it becomes rank 0."""
    restored: str | None = None
    """The node's checkpoint folder has been reset to this manifest."""
    step: int | None = None
    idle_for: float = 0
    """The running command has used none of the node's GPUs for this many seconds."""
    key: str = ""
    """This is the node's public SSH key, if the launcher needs one."""
    placement: int = 0
    progress_at: float | None = None
    """The running command last made progress at this time. It is None until the command has made its first steps."""
    quiet_for: float = 0
    """The running command has shown neither progress nor other work for this many seconds."""
    restored_rank: int | None = None
    """If it is set, the node has restored only this rank's shards."""


@dataclass(frozen=True)
class StackDump:
    """A node's answer to a `StackRequest`."""

    lines: tuple[str, ...]


@dataclass(frozen=True)
class SshEndpoint:
    """A node's answer to an `SshRequest`."""

    address: str
    user: str = ""
    host_key: str = ""
    fault: str | None = None


@dataclass(frozen=True)
class Failure:
    """A command that failed before anyone signalled it."""

    vm: str
    rank: int | None
    exit_code: int
    at: float
    last_lines: tuple[str, ...]
    fault: Fault | None = None
    process: int | None = None
    """The process of this global rank failed first. `rank` is the node's."""

    @property
    def is_hardware(self) -> bool:
        return self.fault is Fault.GPU_HARDWARE

    @property
    def message(self) -> str:
        if self.fault is Fault.STALLED:
            return f"The job made no progress for as long as limits.stall. {self.fault.explanation}"
        text = f"The command exited with code {self.exit_code} on node {self.rank}."
        if self.process is not None:
            text += f" Rank {self.process} failed first."
        return f"{text} {self.fault.explanation}" if self.fault else text


class Verdict(Word):
    """How one rank's part of an attempt ended."""

    DONE = "done"
    """The command exited 0 unprompted, everything was uploaded, and no notice came."""
    CLEAN = "clean"
    """The rank is not done, and its node was healthy throughout."""
    NOTICED = "noticed"
    """The node is being taken away, or it was paused."""


@dataclass(frozen=True)
class RankResult:
    verdict: Verdict
    failure: Failure | None = None
    step: int | None = None


@dataclass(frozen=True)
class BootFailure:
    """The record of a VM on which no agent could start."""

    vm: str
    at: float
    message: str


@dataclass(frozen=True)
class LastStart:
    """Names the newest attempt that a lane has started. Its own log has none, as they are in its trials' logs."""

    name: str


@dataclass(frozen=True)
class NodeWarning:
    at: float
    text: str
    points: int | None = None
    """If it is set, the warning holds only while the run has published this many restore points."""
    unless_output: str | None = None
    """If it is set, the warning holds only if no node has left an output under this path."""


@dataclass(frozen=True)
class LogLine:
    at: float
    text: str
    attempt: int
    """This is 0 for what staging and setup print."""


@dataclass(frozen=True)
class LogChunk:
    vm: str
    lines: tuple[LogLine, ...]


def by_number(vm: str) -> str:
    """Returns a key that sorts node-2 before node-10. Ranks are given in this order."""
    return re.sub(r"\d+", lambda digits: digits[0].zfill(8), vm)
