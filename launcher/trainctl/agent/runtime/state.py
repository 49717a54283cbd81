"""How a node's work stands, as the runtime reports it to `decide`."""

from dataclasses import dataclass

from trainctl.records.nodes import Failure


@dataclass(frozen=True)
class Task:
    """This node's command in one attempt."""

    attempt: int
    signalled: bool = False
    """The command was signalled before it exited, so its exit code means nothing."""
    is_starting: bool = False
    """Its outputs are being restored, so it cannot take part in a round yet."""
    exited: bool = False
    failure: Failure | None = None
    flushed: bool = False
    """The last upload has ended, whether or not it succeeded."""
    upload_error: str | None = None
    step: int | None = None
    """This is the step that the job has reached, if it reports one."""
    has_news: bool = False
    """Its checkpoint folder has something whole that has not been offered."""
    saved_step: int | None = None
    """This is the step of the library's newest checkpoint on this node."""
    offering: int = 0
    """This is the last round for which the node has begun an offer."""
    idle_for: float = 0
    progress_at: float | None = None
    quiet_for: float = 0


@dataclass(frozen=True)
class Restore:
    """Reset the checkpoint folder to this manifest, for this attempt."""

    attempt: int
    manifest: str | None
    rank: int | None = None
    """If it is set, the shards that other ranks' nodes wrote are left out."""
