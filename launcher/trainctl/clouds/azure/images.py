"""Boot images: which one is the default, and how one is named."""

import bisect
import re

from trainctl.clouds.azure.catalog import has_infiniband
from trainctl.plan.machine import Machine

PLAIN = "Canonical:ubuntu-24_04-lts:server:latest"
MAX_DISK_GB = 4095
DISK_TIERS_GB = (128, 256, 512, 1024, 2048, 4096)
_ADJUSTED_BY_HPC_IMAGE = ("Standard_NC96ads_A100_v4", "Standard_NC80adis_H100_v5")
ASSUMED_GB = 128
"""Any other image is taken to be this large, unless Azure gives its size."""

_URN = r"[\w.-]+(:[\w.-]+){2,3}"
_VERSION_ID = (
    r"(?i)/subscriptions/[\w-]+/resourceGroups/[\w().-]+/providers/Microsoft\.Compute"
    r"/galleries/[\w.]+/images/[\w.-]+/versions/[\d.]+"
)


def default_image(machine: Machine) -> str:
    """Microsoft's HPC images have the drivers for InfiniBand. They also set up the NVLink of the largest NC sizes."""
    if not has_infiniband(machine.type) and machine.type not in _ADJUSTED_BY_HPC_IMAGE:
        return PLAIN
    return f"microsoft-dsvm:ubuntu-hpc:{'2204-v100' if machine.gpus and machine.gpus.type == 'v100' else '2404'}:latest"


def assumed_gb(base: str) -> int:
    return 30 if base.lower().startswith("canonical:") else ASSUMED_GB


def disk_tier(machine: Machine) -> int:
    """A disk has the price and the speed of the smallest tier that holds it. Returns its index in `DISK_TIERS_GB`."""
    size_gb = machine.boot_disk_gb(assumed_gb(machine.image or ""))
    return bisect.bisect_left(DISK_TIERS_GB[:-1], size_gb)


def normalised(base: str) -> str | None:
    """Returns None unless the name is PUBLISHER:OFFER:SKU[:VERSION] or the id of a gallery's image version."""
    if re.fullmatch(_URN, base):
        return f"{base}:latest" if base.count(":") == 2 else base
    return base if re.fullmatch(_VERSION_ID, base) else None
