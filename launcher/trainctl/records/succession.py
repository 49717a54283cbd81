"""How a run follows another: on the nodes that it has kept, or once it has succeeded."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Usage:
    """The totals from the launch up to some moment."""

    vm_seconds: float = 0
    usd: float = 0
    waited: float = 0

    def since(self, earlier: "Usage") -> "Usage":
        return Usage(
            max(0.0, self.vm_seconds - earlier.vm_seconds),
            max(0.0, self.usd - earlier.usd),
            max(0.0, self.waited - earlier.waited),
        )


@dataclass(frozen=True)
class Takeover:
    """The run has the groups of an earlier one. They keep that run's name, watchdog, lease, moves and secret."""

    previous: str
    """This run had the nodes last."""
    group: str
    """This run made the groups, at `group_created`."""
    group_created: float
    used: Usage
    """The earlier runs have used this much."""
    secrets: tuple[str, ...] = ()
    """The earlier runs have stored these."""
    flex_start_ends: float | None = None


@dataclass(frozen=True)
class After:
    """The run gets no VM until another has succeeded."""

    run: str
    limit: float
    """It may last this many seconds from then."""
