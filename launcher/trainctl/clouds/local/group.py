"""A local run's group: a folder, and the processes that carry its mark."""

from dataclasses import dataclass
from pathlib import Path

from trainctl.records import keys
from trainctl.records.job import Job
from trainctl.system import containers, folders, links, mounts, processes

MARKER = "TRAINCTL_GROUP"


def vm_numbers(job: Job) -> range:
    """The numbers go on from lane to lane of a sweep, and decide which GPUs a VM gets."""
    lane = part[2] if (part := keys.part_of(job.id)) else 0
    return range(lane * job.nodes, (lane + 1) * job.nodes)


@dataclass(frozen=True)
class Group:
    folder: Path

    @property
    def delete_request(self) -> Path:
        return self.folder / "delete"

    @property
    def waiting(self) -> Path:
        """This file exists while the run has no VMs."""
        return self.folder / "waiting"

    @property
    def secret(self) -> Path:
        return self.folder / "secrets.json"

    def notice(self, vm: str) -> Path:
        """This file asks the supervisor to take the VM away after a notice, and is also that notice."""
        return self.folder / f"{vm}.notice"

    def eviction(self, vm: str) -> Path:
        """This file asks the supervisor to take the VM away at once."""
        return self.folder / f"{vm}.evict"

    def is_alive(self) -> bool:
        return bool(processes.marked(MARKER, str(self.folder)))

    def delete(self) -> None:
        processes.kill_marked(MARKER, str(self.folder))
        for record in folders.matching(self.folder, f"*/{containers.RECORD}"):
            containers.remove(record.parent)
        links.remove_links_into(self.folder)
        mounts.unmount_below(self.folder)
        folders.remove(self.folder)
