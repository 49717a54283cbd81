"""Every name that trainctl gives to something on GCP, legal by construction. Importing this needs no Pulumi."""

import hashlib
import re
import unicodedata
from collections.abc import Iterable, Mapping
from dataclasses import dataclass

MAX_LABELS = 64
LOCAL_SSD_GB = 375
GPU_INTERFACES = 8
"""A machine with a fabric has a network interface for each of its GPUs."""
IAP_RANGE = "35.235.240.0/20"
"""Google's Identity-Aware Proxy connects from here, for those who hold roles/iap.tunnelResourceAccessor."""
SECRET_PREFIX = "trainctl-"
_TIMER_REGIONS = {
    "us-east5": "us-east4",
    "europe-north1": "europe-west3",
    "europe-west10": "europe-west3",
    "australia-southeast2": "australia-southeast1",
}
"""These regions have GPUs and no Cloud Scheduler. No entry may change, since live runs' timers are found by it."""


def _digest(*parts: str) -> str:
    return hashlib.sha256("/".join(parts).encode()).hexdigest()


@dataclass(frozen=True)
class WorkspaceNames:
    """A project has at most one workspace in each region."""

    project: str
    region: str

    @property
    def digest(self) -> str:
        return _digest(self.project, self.region)[:16]

    @property
    def network(self) -> str:
        """The subnet and the firewall rule have this name too."""
        return f"trainctl-{self.region}"

    @property
    def bucket(self) -> str:
        # Bucket names are global, and may contain no "google", which a project's id may.
        return f"trainctl-{self.region}-{self.digest}"

    @property
    def state_bucket(self) -> str:
        return f"{self.bucket}-state"

    @property
    def workflow(self) -> str:
        return "trainctl-watchdog"

    @property
    def failover_workflow(self) -> str:
        """Runs with placements have a Workflow of their own, so that the first one never changes under a live run."""
        return "trainctl-failover"

    @property
    def timer_region(self) -> str:
        return _TIMER_REGIONS.get(self.region, self.region)

    def timer_url(self, run_id: str) -> str:
        location = f"projects/{self.project}/locations/{self.timer_region}"
        return f"https://cloudscheduler.googleapis.com/v1/{location}/jobs/{run_name(run_id)}"

    def account_id(self, who: str) -> str:
        return f"trainctl-{who}-{_digest(self.region)[:6]}"

    def account_email(self, who: str) -> str:
        return account_email(self.project, self.account_id(who))

    def role_id(self, who: str, suffix: str = "") -> str:
        return self.account_id(who).replace("-", "_") + suffix

    def image(self, recipe: str) -> str:
        """Returns the name of the image, and of the VM that it is made from. `recipe` is a digest."""
        return f"trainctl-{recipe}-{self.region}"

    def image_path(self, recipe: str) -> str:
        return f"projects/{self.project}/global/images/{self.image(recipe)}"

    def subnet_path(self, subnet: str | None, region: str | None = None) -> str:
        """Returns the path of a supplied subnet, given by name or path, or else of the workspace's own.

        In another `region`, the subnet has the same name.
        """
        name = subnet or self.network
        path = name if "/" in name else f"projects/{self.project}/regions/{self.region}/subnetworks/{name}"
        return path.replace(f"/regions/{self.region}/", f"/regions/{region or self.region}/")


def account_email(project: str, account_id: str) -> str:
    domain, _, name = project.rpartition(":")  # old projects are `example.com:name`
    return f"{account_id}@{'.'.join(filter(None, [name, domain]))}.iam.gserviceaccount.com"


def run_name(run_id: str, placement: int = 0) -> str:
    """Returns the name of a placement's group, template and policy. The timer has that of the first."""
    return f"tc-{run_id}-p{placement}" if placement else f"tc-{run_id}"


def failover_ranges(regions: Iterable[str]) -> dict[str, str]:
    """Returns each region's addresses. They follow from its name, so that adding a region seldom moves another's."""
    slots: dict[int, str] = {}
    for region in sorted(regions):
        slot = int(_digest(region), 16) % 2000
        while slot in slots:
            slot += 1
        slots[slot] = region
    return {region: f"10.{129 + slot // 16}.{slot % 16 * 16}.0/20" for slot, region in slots.items()}


def secret_name(run_id: str) -> str:
    return f"{SECRET_PREFIX}{run_id}"


def label_value(text: str) -> str:
    """Text that is legal stays as it is. Other text gets a hash, so that different texts stay different."""
    if re.fullmatch(r"[a-z0-9_-]{0,63}", text):
        return text
    plain = unicodedata.normalize("NFKD", text.casefold()).encode("ascii", "ignore").decode()
    return "-".join([*re.findall("[a-z0-9_]+", plain), ""])[:54] + _digest(text)[:8]


def label_key(text: str) -> str:
    value = label_value(text)
    return value if re.match("[a-z]", value) else label_value(f"x {text}")


def labels(texts: Mapping[str, str]) -> dict[str, str]:
    return {label_key(key): label_value(value) for key, value in texts.items()}
