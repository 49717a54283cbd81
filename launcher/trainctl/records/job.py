"""The job: everything about a run that is fixed at launch. It is all that an agent knows of the spec."""

import math
from dataclasses import dataclass, field
from datetime import datetime, timezone
from typing import Any

from trainctl.records.reasons import Reason
from trainctl.timings import Timings


@dataclass(frozen=True)
class BootImage:
    id: str
    """Exact, so that a replaced node is like its peers."""
    size_gb: int
    """With the room that its recipe may fill."""
    baked: bool
    """Otherwise each node runs the recipe at its first boot."""

    def disk_gb(self, free_gb: float) -> int:
        return self.size_gb + math.ceil(free_gb)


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
    image: BootImage | None = None
    secrets: tuple[str, ...] = ()
    """Their names alone."""
    exported: bool = False
    """A team's own Terraform or Pulumi started it, so trainctl holds no stack of it."""
    keep: int = 3
    """How many checkpoints."""
    given: dict[str, Any] = field(default_factory=dict)
    """The spec before the cloud's choices, which `resume` may have to make anew."""
    requirements: str = ""
    """The text of `boot_image.pip`."""
    resumed_from: str | None = None

    def delete_after(self, extended: float = 0) -> str:
        """When the watchdog strikes, whatever the lease says."""
        return rfc3339(self.deadline + extended + self.timings.overdue)


@dataclass(frozen=True)
class Lease:
    """Until when somebody vouches for the run. The watchdog reads it, and wants RFC 3339 text."""

    expires: str

    @classmethod
    def until(cls, moment: float) -> "Lease":
        return cls(rfc3339(moment))

    @property
    def moment(self) -> float:
        return datetime.fromisoformat(self.expires.replace("Z", "+00:00")).timestamp()


@dataclass(frozen=True)
class Cleanup:
    """Nothing of the run is left in the cloud or in Pulumi's state."""

    at: float
    purged: bool = False


def rfc3339(moment: float) -> str:
    return datetime.fromtimestamp(moment, timezone.utc).strftime("%Y-%m-%dT%H:%M:%SZ")
