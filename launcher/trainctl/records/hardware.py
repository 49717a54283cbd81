"""What a VM has beside its machine type: a reservation, a network between its GPUs, and local disks."""

from dataclasses import dataclass

from trainctl.records.reasons import Word


class Purchase(Word):
    """A way in which machines are sold."""

    ON_DEMAND = "on_demand"
    SPOT = "spot"
    RESERVATION = "reservation"
    FLEX_START = "flex_start"

    @property
    def label(self) -> str:
        return {"on_demand": "on demand", "reservation": "reserved", "flex_start": "flex-start"}.get(self.value, "spot")


@dataclass(frozen=True)
class Reservation:
    """All but the name is a guess until the launcher has looked the reservation up."""

    name: str
    """This is the name in the cloud's own notation."""
    zone: str | None = None
    vms: int | None = None
    ends: float | None = None
    is_bound: bool = False
    """The VMs have GCP's reservation-bound model, and go when the reservation ends."""
    is_specific: bool = True
    """If it is not, a VM that matches uses the reservation without naming it."""
    policy: str | None = None
    """The VMs must have this placement policy. They must have `cpu_platform` too."""
    cpu_platform: str | None = None


@dataclass(frozen=True)
class FlexStart:
    wait: float
    """The run queues for at most this many seconds."""
    duration: int
    """The cloud deletes the VMs this many seconds after they have started."""


class Fabric(Word):
    ROCE = "roce"
    TCPXO = "tcpxo"
    INFINIBAND = "infiniband"

    @property
    def label(self) -> str:
        return {"roce": "RoCE", "tcpxo": "GPUDirect-TCPXO", "infiniband": "InfiniBand"}[self.value]


@dataclass(frozen=True)
class LocalDisks:
    """A node's NVMe disks, which are joined into one."""

    gb: int
    attached: int = 0
    """This many are asked for. With 0, the machine comes with them."""
