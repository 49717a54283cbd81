"""Boot images: which one is the default, and where one is to be found."""

import math
import re
from dataclasses import dataclass

PYTORCH = "pytorch-2-9-cu129-ubuntu-2404-nvidia-580"
DRIVER_ONLY = "ubuntu-accelerator-2404-amd64-with-nvidia-580"
ASSUMED_GB = 100
"""An image's size, until the cloud has been asked."""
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


@dataclass(frozen=True)
class Image:
    path: str
    size_gb: int

    def disk_gb(self, free_gb: float) -> int:
        return self.size_gb + math.ceil(free_gb)


def default_image(machine_type: str) -> str:
    """Google does not allow its Deep Learning images on G2."""
    return DRIVER_ONLY if machine_type.startswith("g2-") else PYTORCH


def is_well_formed(base: str) -> bool:
    return bool(re.fullmatch(_NAME, base) or _PATH.fullmatch(base))


def candidates(base: str, project: str) -> list[str]:
    """The paths at which a family or an image of this name may be, in the order to try."""
    if path := _PATH.fullmatch(base):
        owners, base = [path[1]], path[2]
    else:
        owners = [*[owner for prefix, owner in _PUBLISHERS if base.startswith(prefix)][:1], project]
    return [f"projects/{owner}/global/images/{kind}{base}" for owner in owners for kind in ("family/", "")]
