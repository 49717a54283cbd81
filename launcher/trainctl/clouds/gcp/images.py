"""Boot images: which one is the default, and where one is to be found."""

import re

from trainctl.plan.machine import Machine
from trainctl.plan.recipe import BEFORE_TURING, DRIVER
from trainctl.spec.model import Gpus

# Canonical's images are known to have cloud-init, and unlike the Deep Learning images are allowed on G2.
PLAIN = "ubuntu-2404-lts-amd64"
WITH_DRIVER = f"ubuntu-accelerator-2404-amd64-with-nvidia-{DRIVER}"
ASSUMED_GB = 100
"""Any other image is taken to be this large, until the cloud has been asked."""
MAX_DISK_GB = 65536

_NAME = r"[a-z][-a-z0-9]{0,62}"
_PATH = re.compile(
    rf"(?:https://[\w.]+/compute/v1/)?(?:projects/)?([a-z0-9.:-]+)/(?:global/images/)?(?:family/)?({_NAME})"
)
_PUBLISHERS = (
    ("ubuntu-accelerator-", "ubuntu-os-accelerator-images"),
    ("ubuntu-", "ubuntu-os-cloud"),
    ("pytorch-", "deeplearning-platform-release"),
    ("common-cu", "deeplearning-platform-release"),
)


def default_image(gpus: Gpus | None, driver: int | None) -> str:
    return WITH_DRIVER if gpus and gpus.type not in BEFORE_TURING and driver in (None, DRIVER) else PLAIN


def assumed_gb(base: str) -> int:
    return 10 if base in (PLAIN, WITH_DRIVER) else ASSUMED_GB


def assumed_boot_disk_gb(machine: Machine) -> int:
    return machine.boot_disk_gb(assumed_gb(machine.image or ""))


def is_well_formed(base: str) -> bool:
    return bool(re.fullmatch(_NAME, base) or _PATH.fullmatch(base))


def candidates(base: str, project: str) -> list[str]:
    """Lists the paths at which a family or an image of this name may be, in the order to try."""
    if path := _PATH.fullmatch(base):
        owners, base = [path[1]], path[2]
    else:
        owners = [*[owner for prefix, owner in _PUBLISHERS if base.startswith(prefix)][:1], project]
    return [f"projects/{owner}/global/images/{kind}{base}" for owner in owners for kind in ("family/", "")]
