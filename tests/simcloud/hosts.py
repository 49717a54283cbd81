"""What the two clouds' VMs and their owners have in common."""

import threading
import time

from tests.simcloud.machine import SOFT_OFF
from tests.simcloud.web import Server

CREATING, DELETING = 0.4, 0.4
"""The seconds that a VM spends so. In a real cloud it is about a minute."""


class Vm:
    """A subclass answers for its metadata server."""

    def __init__(self, cloud, name, user_data, image, hardware):
        self.name = name
        self.address = cloud.next_address()
        (cloud.folder / f"{name}.address").write_text(self.address)
        self.stopped = False
        self._cloud = cloud
        self._changed = threading.Condition()
        self._metadata = Server(self._answer, cloud.complaints)
        env, software = cloud.endpoints | self._metadata_variables(), cloud.compute.software
        root = cloud.folder / f"{name}-{self.address.replace('.', '-')}"
        try:
            self.machine = software.machine(root, user_data, software, env, cloud.complaints, image, hardware)
        except BaseException:  # its group tries again many times a second
            self._metadata.close()
            raise

    def stop(self):
        self.machine.power_off(SOFT_OFF)
        self.stopped = True

    def delete(self, patience=0):
        self.machine.power_off(patience)
        self.machine.erase()
        self._metadata.close()


class Fleet:
    def __init__(self, cloud, software):
        self.cloud = cloud
        self.software = software
        self.groups = {}
        self.builders = {}
        """VMs that are in no group, by id."""
        self.zone_errors = {}
        """For a zone, the code and message with which every group's VM fails there."""
        self.zone_room = {}
        """For a zone with an error, how many VMs a group gets there all the same."""
        self.name_errors = {}
        """The same, for a part of a VM's name."""
        self.builder_errors = {}
        """The same for a VM that is in no group, by its zone or its machine type."""
        self.not_offered = set()
        """Pairs of a zone and a machine type or accelerator."""
        self.quotas = {}
        """The limits that are not ample, by name, or by region and name."""
        self.lock = threading.RLock()

    def quota(self, name, region, default):
        return self.quotas.get((region, name), self.quotas.get(name, default))

    def shortage(self, zone, name, allocated=0):
        if zone in self.zone_errors and allocated >= self.zone_room.get(zone, 0):
            return self.zone_errors[zone]
        return next((error for part, error in self.name_errors.items() if part in name), None)

    @property
    def vms(self):
        return [vm for group in list(self.groups.values()) for _, vm in sorted(group.vms.copy().items())]

    def billing(self):
        """A group with no VM counts, since it may get one. So does a stopped VM's disk."""
        return [*self.groups, *(vm.name for vm in self.vms), *self.builders]

    def preempt(self, vm, notice):
        """The VM has `notice` seconds to its soft-off. With None it just vanishes."""
        if notice is not None:
            vm.give_notice()
            give_up = time.monotonic() + notice
            while time.monotonic() < give_up and not vm.machine.has_restarted and not self.cloud.closed.wait(0.1):
                pass  # once its agent has left, nothing more will happen on it
        with self.lock:
            for group in self.groups.values():
                if group.vms.get(vm.name) is vm:
                    group.lose(vm.name, 0 if notice is None else SOFT_OFF)

    def evict(self, name, notice):
        """For a REST call, which returns at once."""
        vm = next(vm for vm in self.vms if vm.name == name)
        threading.Thread(target=self.cloud.guarded, args=(self.preempt, vm, notice), daemon=True).start()
        return {}

    def delete_builder(self, path):
        with self.lock:
            if vm := self.builders.get(path):
                vm.delete()
                self.cloud.forget(path)
                del self.builders[path]

    def close(self):
        with self.lock:
            for vm in [*self.vms, *self.builders.values()]:
                vm.delete()
            self.groups.clear()
