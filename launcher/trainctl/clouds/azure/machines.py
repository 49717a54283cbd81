"""What Azure can give for a spec, as far as that is known offline."""

import dataclasses
import re
from dataclasses import dataclass

from trainctl.clouds.azure import images, reservations
from trainctl.clouds.azure.catalog import CATALOG, has_infiniband
from trainctl.clouds.azure.config import AzureConfig
from trainctl.clouds.pulumi import boot_data
from trainctl.plan.build import Plan
from trainctl.plan.machine import DOWNLOAD_MB_PER_S, Machine, fit
from trainctl.spec.faults import Problem, quoted
from trainctl.spec.model import Spec
from trainctl_images.recipe import ROOM_GB
from trainctl_infra.azure.names import MAX_TAGS

OUR_TAGS = 2
MAX_WITH_INFINIBAND = 100
MAX_BOOT_DATA_BYTES = 65535
_DISK_SPEEDS = {"Premium_LRS": (100, 125, 150, 200, 250, 250)}
"""A disk writes this many MB a second, in each tier."""
_STANDARD_DISK_SPEEDS = (60,) * len(images.DISK_TIERS_GB)


@dataclass(frozen=True)
class AzureMachines:
    config: AzureConfig

    def choose(self, spec: Spec, problems: list[Problem]) -> Machine | None:
        region = self.config.region
        for index, zone in enumerate(spec.zones):
            if not re.fullmatch(rf"[1-4]|({'|'.join(self.config.regions)})(-[1-4])?", zone):
                message = f"'{zone}' is not a zone of the workspace's region, {region}. Use 1, 2 or 3, or no 'zones'."
                problems.append(Problem(f"zones.{index}", message))
        typed = (spec.boot_image.base or "").strip()
        if not (base := images.normalised(typed)) and typed:
            message = f"{quoted(typed)} is not an Azure image. Try '{images.PLAIN}', or the id of a gallery's version."
            problems.append(Problem("boot_image.base", message))
        if spec.resources.flex_start:
            message = "Azure has no flex-start. Use 'spot: true' and launch with --queue."
            problems.append(Problem("resources.flex_start", message))
        tags = self.config.settings.tags | spec.labels
        if len(tags) > (most := MAX_TAGS - OUR_TAGS):
            problems.append(Problem("labels", f"Azure has room for {most} labels and tags. Remove some."))
        if len({key.lower() for key in tags}) < len(tags):
            problems.append(Problem("labels", "two labels differ only in case, which Azure ignores. Keep one."))
        if (machine := fit(CATALOG, spec.resources, problems)) is None:
            return None
        if machine.free_boot_gb > (most := images.MAX_DISK_GB - images.ASSUMED_GB - ROOM_GB):
            message = f"an Azure boot disk has room for {most}GB at most. Ask for less."
            problems.append(Problem("resources.disk", message))
        if spec.resources.reservation:
            machine = reservations.assumed(machine, spec.resources, self.config, problems)
        if has_infiniband(machine.type) and spec.resources.nodes > MAX_WITH_INFINIBAND:
            message = f"Azure joins at most {MAX_WITH_INFINIBAND} machines by InfiniBand. Ask for fewer."
            problems.append(Problem("resources.nodes", message))
        # A proximity group ties replacements to one data centre, and InfiniBand does not need it.
        if spec.resources.placement == "auto" and (spec.resources.spot or has_infiniband(machine.type)):
            machine = dataclasses.replace(machine, compact=False)
        image = base or images.default_image(machine)
        if machine.fabric and ":ubuntu-hpc:" not in image.lower():
            machine = machine.without_fabric("trainctl sets up InfiniBand only on Microsoft's HPC images.")
        machine = dataclasses.replace(machine, image=image, secure_boot=self.config.settings.secure_boot)
        speeds = _DISK_SPEEDS.get(machine.disk_type or "", _STANDARD_DISK_SPEEDS)
        speed = DOWNLOAD_MB_PER_S if machine.local_disks else speeds[images.disk_tier(machine)]
        return dataclasses.replace(machine, copy_mb_per_s=speed)

    def zones(self, spec: Spec) -> dict[str, str]:
        """A zone is written like eastus-1. The bare region lets Azure choose, which finds a machine soonest."""
        config = self.config
        zones = [f"{config.region}-{zone}" if zone.isdecimal() else zone for zone in spec.zones]
        suffixes = ("", "-1", "-2", "-3") if config.allows_failover else ("",)
        usual = [region + suffix for region in config.regions for suffix in suffixes]
        return {zone: zone.partition("-")[0] for zone in zones or usual}

    def problems(self, plan: Plan) -> list[Problem]:
        return boot_data.problems(plan, CATALOG.cloud, MAX_BOOT_DATA_BYTES)
