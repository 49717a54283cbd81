"""The fields of trainctl.workspace.yaml, which a platform team commits once."""

import dataclasses
from pathlib import Path
from typing import Annotated, ClassVar

from pydantic import Field

from trainctl.spec.fields import (
    ONE_OR_MANY,
    Dollars,
    Duration,
    Flag,
    Labels,
    Section,
    Text,
    Variables,
    Version,
    matching,
    one_of,
)
from trainctl.timings import Timings

FILE_NAME = "trainctl.workspace.yaml"

GCP_PROJECT = r"([a-z][a-z0-9.-]+:)?[a-z][a-z0-9-]{4,28}[a-z0-9]"
GCP_REGION = r"[a-z]+-[a-z]+\d+"
_GCP_NAME = r"[a-z]([-a-z0-9]{0,61}[a-z0-9])?"
_GCP_SUBNET = rf"(projects/{GCP_PROJECT}/regions/{GCP_REGION}/subnetworks/)?{_GCP_NAME}"

TimingName = Annotated[str, one_of(*(field.name for field in dataclasses.fields(Timings)))]


class GcpSettings(Section):
    project: Annotated[str, matching(GCP_PROJECT, "a project's id", "acme-ml")] | None = None
    """The default is $GOOGLE_CLOUD_PROJECT, or else gcloud's project."""
    region: Annotated[str, matching(GCP_REGION, "a region", "us-central1")] | None = None
    """The default is gcloud's region, or else us-central1."""
    bucket: (
        Annotated[str, matching(r"(gs://)?[a-z0-9][a-z0-9._-]{1,220}[a-z0-9]/?", "a bucket", "acme-runs")] | None
    ) = None
    """An existing bucket for results. trainctl never changes its settings."""
    subnet: Annotated[str, matching(_GCP_SUBNET, "a subnet's name or path", "training")] | None = None
    """An existing subnet for nodes, which must let them reach each other."""
    identity: (
        Annotated[
            str,
            matching(
                r"[^@\s]+@[a-z0-9.-]+\.gserviceaccount\.com", "a service account", "ml@acme-ml.iam.gserviceaccount.com"
            ),
        ]
        | None
    ) = None
    """An existing service account for nodes."""
    public_ips: Flag = True
    """Give each node an address of its own, closed to inbound traffic. Otherwise `subnet` must have NAT."""
    tags: Annotated[tuple[Annotated[str, matching(_GCP_NAME, "a network tag", "ml-nodes")], ...], ONE_OR_MANY] = ()
    """Network tags for nodes."""
    self_delete: Flag = True
    """Let nodes delete their group. Otherwise only the watchdog does, some minutes later."""


class Policy(Section):
    NOT_YET: ClassVar = {"max_gpus": "Bound the team's GPUs with the cloud's own quota."}

    required_labels: Annotated[tuple[Text, ...], ONE_OR_MANY] = ()
    """Labels that every run must have."""
    max_cost: Dollars | None = None
    """The most that one run may cost at worst."""
    max_time: Duration | None = None
    """The longest limits.time."""
    require_spot: Flag = False
    """Refuse runs on on-demand machines."""


class Workspace(Section):
    """What a team's runs share: the account, default labels and variables, and policy."""

    NOT_YET: ClassVar = {"azure": "Use 'gcp'."}

    version: Version = 1
    """The version of this format."""
    gcp: GcpSettings = Field(default_factory=GcpSettings)
    labels: Labels = Field(default_factory=dict)
    """Put on every run. A spec's own labels win."""
    env: Variables = Field(default_factory=dict)
    """Given to every job. A spec's own variables win."""
    policy: Policy = Field(default_factory=Policy)
    timings: dict[TimingName, Duration] = Field(default_factory=dict)
    """Intervals of the lifecycle, such as lost_after."""

    def timings_from(self, defaults: Timings) -> Timings:
        return dataclasses.replace(defaults, **self.timings)


def find_workspace_file(*starts: Path) -> Path | None:
    """The nearest one above the first start that has any."""
    folders = (folder for start in starts for folder in (start.resolve(), *start.resolve().parents))
    return next((folder / FILE_NAME for folder in folders if (folder / FILE_NAME).is_file()), None)
