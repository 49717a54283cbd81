"""The job: everything about a run that is fixed at launch. It is all that an agent knows of the spec."""

from dataclasses import dataclass
from datetime import datetime, timezone
from typing import Any

from trainctl.records.reasons import Reason
from trainctl.timings import Timings


@dataclass(frozen=True)
class Job:
    id: str
    name: str
    owner: str
    labels: dict[str, str]
    created: float
    """Seconds since the epoch, like every moment in a record but the lease's."""
    deadline: float
    deadline_reason: Reason

    cloud: str
    zones: tuple[str, ...]
    """Where the group may be."""
    machine: str
    nodes: int
    gpus: int
    """Per node, like `processes`."""
    processes: int
    spot: bool
    hourly_usd: float | None
    """For all nodes together."""
    self_delete: bool

    code: str
    """The digest of the workdir's bundle."""
    agent: str
    """The digest of the agent's zip."""
    setup: str | None
    run: str
    launcher: str
    env: dict[str, str]
    outputs: tuple[str, ...]
    retries: int
    capacity_wait: float
    timings: Timings

    plan_hash: str
    spec: dict[str, Any]
    """The resolved spec, shaped like the file."""


@dataclass(frozen=True)
class Lease:
    """Until when somebody vouches for the run. The watchdog reads it, and wants RFC 3339 text."""

    expires: str

    @classmethod
    def until(cls, moment: float) -> "Lease":
        return cls(datetime.fromtimestamp(moment, timezone.utc).strftime("%Y-%m-%dT%H:%M:%SZ"))

    @property
    def moment(self) -> float:
        return datetime.fromisoformat(self.expires.replace("Z", "+00:00")).timestamp()


@dataclass(frozen=True)
class Cleanup:
    """Nothing of the run is left in the cloud or in Pulumi's state."""

    at: float
    purged: bool = False
