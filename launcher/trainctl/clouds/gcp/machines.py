"""What GCP can give for a spec, as far as that is known offline."""

import dataclasses
import re
from dataclasses import dataclass

from trainctl.clouds.gcp import images, reservations
from trainctl.clouds.gcp.catalog import CATALOG, ROCE_MACHINES, usual_zones
from trainctl.clouds.gcp.config import GcpConfig
from trainctl.clouds.pulumi import boot_data
from trainctl.plan.build import Plan
from trainctl.plan.machine import DOWNLOAD_MB_PER_S, Machine, fit
from trainctl.records.hardware import Fabric
from trainctl.spec.faults import Problem, quoted
from trainctl.spec.model import Resources, Spec
from trainctl.spec.workspace import FILE_NAME, GCP_REGION
from trainctl_images.recipe import ROOM_GB
from trainctl_infra.gcp.names import MAX_LABELS

OUR_LABELS = 3
"""These are the run's id, its owner, and one that Pulumi's provider adds."""
MAX_BOOT_DATA_BYTES = 256 * 1024
_DISK_SPEEDS = {
    "pd-standard": (0, 0.12),
    "pd-balanced": (140, 0.28),
    "pd-ssd": (240, 0.48),
    "hyperdisk-balanced": (140, 1.5),
}
"""A disk writes this many MB a second, and this many more for each GB of its size."""


@dataclass(frozen=True)
class GcpMachines:
    config: GcpConfig

    def choose(self, spec: Spec, problems: list[Problem]) -> Machine | None:
        region = self.config.region
        for index, zone in enumerate(spec.zones):
            if not re.fullmatch(rf"{GCP_REGION}-[a-z]\w*", zone):
                problems.append(Problem(f"zones.{index}", f"'{zone}' is not a GCP zone. Try '{region}-b'."))
            elif (other := zone.rpartition("-")[0]) not in self.config.regions:
                advice = f"Use a zone like '{region}-b', or put 'gcp: {{region: {other}}}' in {FILE_NAME}."
                if self.config.allows_failover:
                    advice += " To use both regions, list it under failover_regions."
                problems.append(
                    Problem(f"zones.{index}", f"{zone} is outside the workspace's region, {region}. {advice}")
                )
        base = spec.boot_image.base and spec.boot_image.base.strip()
        if base and not images.is_well_formed(base):
            message = f"{quoted(base)} is not an image or a family. Try '{images.PLAIN}' or 'PROJECT/NAME'."
            problems.append(Problem("boot_image.base", message))
        if len(spec.labels) > (most := MAX_LABELS - OUR_LABELS):
            problems.append(Problem("labels", f"GCP has room for {most} labels. Remove some."))
        if (machine := fit(CATALOG, spec.resources, problems)) is None:
            return None
        image = base or images.default_image(machine.gpus, spec.boot_image.driver)
        if machine.free_boot_gb > (most := images.MAX_DISK_GB - images.ASSUMED_GB - ROOM_GB):
            problems.append(Problem("resources.disk", f"a GCP boot disk has room for {most}GB at most. Ask for less."))
        machine = dataclasses.replace(machine, image=image, secure_boot=self.config.settings.secure_boot)
        if spec.resources.reservation:
            machine = reservations.assumed(machine, spec.resources, problems)
        if spec.resources.flex_start:
            machine = _for_flex_start(machine, spec.resources, problems)
        if why := self._why_no_fabric(machine, spec.resources):
            machine = machine.without_fabric(why)
        return dataclasses.replace(machine, copy_mb_per_s=_copy_mb_per_s(machine))

    def _why_no_fabric(self, machine: Machine, wanted: Resources) -> str | None:
        if machine.type == "a3-highgpu-8g" and wanted.nodes > 1 and wanted.fabric == "auto":
            return "GPUDirect-TCPX needs a kernel that no public Ubuntu image has. 'gpus: h100-mega:8' has a fabric."
        if not machine.fabric:
            return None
        if self.config.settings.subnet:
            return f"{machine.fabric.label} needs networks of its own, and the workspace has a supplied subnet."
        if machine.fabric is Fabric.TCPXO and machine.secure_boot:
            return "GPUDirect-TCPXO needs an unsigned kernel module, which Secure Boot does not load."
        if not re.search("accelerator|aci-gpu", machine.image or ""):
            return f"{machine.fabric.label} needs the drivers of an accelerator image, like {images.WITH_DRIVER}."
        return None

    def zones(self, spec: Spec) -> dict[str, str]:
        zones = spec.zones or [zone for region in self.config.regions for zone in usual_zones(region)]
        return {zone: zone.rpartition("-")[0] for zone in zones}

    def problems(self, plan: Plan) -> list[Problem]:
        keyless = [
            name for name, one in plan.spec.inputs.items() if one.mount and one.scheme == "az" and not one.secrets
        ]
        message = "a node on GCP mounts az:// only with a SAS token. Name its variable in 'secrets'."
        of_mounts = [Problem(f"inputs.{name}", f"inputs.{name}: {message}") for name in keyless]
        return of_mounts + boot_data.problems(plan, CATALOG.cloud, MAX_BOOT_DATA_BYTES)


def _for_flex_start(machine: Machine, wanted: Resources, problems: list[Problem]) -> Machine:
    if not machine.gpus:
        problems.append(Problem("resources.flex_start", "GCP has flex-start only for machines with GPUs. Add 'gpus'."))
    if machine.type in ROCE_MACHINES:
        return machine
    if wanted.placement == "compact":
        message = f"flex-start cannot place {machine.type} machines close together. Use 'placement: auto'."
        problems.append(Problem("resources.placement", message))
    return dataclasses.replace(machine, compact=False)


def _copy_mb_per_s(machine: Machine) -> float:
    if machine.local_disks:
        return DOWNLOAD_MB_PER_S
    base, per_gb = _DISK_SPEEDS.get(machine.disk_type or "", (0, 0))
    return min(DOWNLOAD_MB_PER_S, base + per_gb * images.assumed_boot_disk_gb(machine))
