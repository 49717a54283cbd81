"""The fields of trainctl.workspace.yaml, which a platform team commits once."""

import dataclasses
from pathlib import Path
from typing import Annotated

from pydantic import Field

from trainctl.records.timings import Timings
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
    between,
    matching,
    one_of,
)

FILE_NAME = "trainctl.workspace.yaml"

GCP_PROJECT = r"([a-z][a-z0-9.-]+:)?[a-z][a-z0-9-]{4,28}[a-z0-9]"
GCP_REGION = r"[a-z]+-[a-z]+\d+"
_GCP_NAME = r"[a-z]([-a-z0-9]{0,61}[a-z0-9])?"
_GCP_SUBNET = rf"(projects/{GCP_PROJECT}/regions/{GCP_REGION}/subnetworks/)?{_GCP_NAME}"

_GCP_BUCKET = r"(gs://)?[a-z0-9][a-z0-9._-]{1,220}[a-z0-9]/?"
_GCP_IDENTITY = r"[^@\s]+@[a-z0-9.-]+\.gserviceaccount\.com"
_GUID = r"[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}"
_AZURE_NAME = r"[a-z0-9_().-]{0,89}[a-z0-9_()-]"
_AZURE_ID = rf"/subscriptions/{_GUID}/resourcegroups/{_AZURE_NAME}/providers"
_AZURE_SUBNET = rf"{_AZURE_ID}/microsoft\.network/virtualnetworks/{_AZURE_NAME}/subnets/{_AZURE_NAME}"
_AZURE_IDENTITY = rf"{_AZURE_ID}/microsoft\.managedidentity/userassignedidentities/{_AZURE_NAME}"
_AZURE_BUCKET = r"(az://)?[a-z0-9]{3,24}/[a-z0-9][a-z0-9-]{1,61}[a-z0-9]/?"

GcpRegion = Annotated[str, matching(GCP_REGION, "a region", "us-central1")]
GcpIdentity = Annotated[str, matching(_GCP_IDENTITY, "a service account", "ml@acme-ml.iam.gserviceaccount.com")]
GcpMachine = Annotated[str, matching(r"[a-z][a-z0-9]+(-[a-z0-9]+)+", "a machine type", "n2-standard-4")]
AzureSubscription = Annotated[str, matching(_GUID, "a subscription's id", "00000000-0000-0000-0000-000000000000")]
AzureRegion = Annotated[str, matching(r"[a-z]{4,30}\d?", "a region", "eastus")]
AzureResourceGroup = Annotated[str, matching(_AZURE_NAME, "a resource group's name", "ml-platform", keep_case=True)]
AzureSubnet = Annotated[str, matching(_AZURE_SUBNET, "a subnet's id", "/subscriptions/.../subnets/ml", keep_case=True)]
AzureIdentity = Annotated[
    str, matching(_AZURE_IDENTITY, "an identity's id", "/subscriptions/.../userAssignedIdentities/ml", keep_case=True)
]
AzureMachine = Annotated[str, matching(r"standard_[\w-]+", "a machine type", "Standard_D4s_v4", keep_case=True)]
TimingName = Annotated[str, one_of(*(field.name for field in dataclasses.fields(Timings)))]


class MachinePrice(Section):
    on_demand: Dollars | None = None
    """US dollars for one machine and hour."""
    spot: Dollars | None = None
    """The same, on spot."""


class GcpSettings(Section):
    project: Annotated[str, matching(GCP_PROJECT, "a project's id", "acme-ml")] | None = None
    """The default is $GOOGLE_CLOUD_PROJECT, or else gcloud's project."""
    region: GcpRegion | None = None
    """The default is gcloud's region, or else us-central1."""
    failover_regions: Annotated[tuple[GcpRegion, ...], ONE_OR_MANY] = ()
    """Runs may move to these regions too. Their data then leaves the workspace's region."""
    bucket: Annotated[str, matching(_GCP_BUCKET, "a bucket", "acme-runs")] | None = None
    """An existing bucket for results. trainctl never changes its settings."""
    subnet: Annotated[str, matching(_GCP_SUBNET, "a subnet's name or path", "training")] | None = None
    """An existing subnet for nodes, which must let them reach each other."""
    identity: GcpIdentity | None = None
    """An existing service account for nodes."""
    public_ips: Flag = True
    """Give each node an address of its own, closed to inbound traffic. Otherwise `subnet` must have NAT."""
    tags: Annotated[tuple[Annotated[str, matching(_GCP_NAME, "a network tag", "ml-nodes")], ...], ONE_OR_MANY] = ()
    """Network tags for nodes."""
    self_delete: Flag = True
    """Let nodes delete their group. Otherwise only the watchdog does, some minutes later."""
    external: Flag = False
    """The team's own Pulumi or Terraform has made the workspace. trainctl uses it, and never changes it."""
    failover: Flag | None = None
    """Whether the watchdog may move runs. The default is true, unless `external` or `bucket` is set."""
    secure_boot: Flag = False
    """Boot every VM with Secure Boot and a virtual TPM. Images then get NVIDIA's modules as Canonical signs them."""
    builder_machine: GcpMachine | None = None
    """The machine that bakes images. The default is the first of several with 4 vCPUs that the account can have."""
    prices: dict[Text, MachinePrice] = Field(default_factory=dict)
    """Your own prices, by machine. They win over the cloud's list prices."""

    @property
    def allows_failover(self) -> bool:
        return not (self.external or self.bucket) if self.failover is None else self.failover


class AzureSettings(Section):
    subscription: AzureSubscription | None = None
    """The default is $AZURE_SUBSCRIPTION_ID, or else the Azure CLI's subscription."""
    region: AzureRegion | None = None
    """The default is the Azure CLI's location, or else eastus."""
    failover_regions: Annotated[tuple[AzureRegion, ...], ONE_OR_MANY] = ()
    """Runs may move to these regions too. Their data then leaves the workspace's region."""
    resource_group: AzureResourceGroup | None = None
    """For what is kept. It is made if it is missing, and never deleted."""
    bucket: Annotated[str, matching(_AZURE_BUCKET, "ACCOUNT/CONTAINER", "acmeml/runs")] | None = None
    """An existing blob container for results. trainctl never changes its settings."""
    subnet: AzureSubnet | None = None
    """An existing subnet for nodes, which must let them reach each other."""
    identity: AzureIdentity | None = None
    """An existing user-assigned managed identity for nodes."""
    public_ips: Flag = True
    """Give each node an address of its own, closed to inbound traffic. Otherwise `subnet` must have NAT."""
    tags: Labels = Field(default_factory=dict)
    """Azure tags for every resource, beside the labels."""
    self_delete: Flag = True
    """Let nodes delete their run's resource group. Otherwise only the watchdog does, some minutes later."""
    external: Flag = False
    """The team's own Pulumi or Terraform has made the workspace. trainctl uses it, and never changes it."""
    failover: Flag | None = None
    """Whether the watchdog may move runs. The default is true, unless `external` or `bucket` is set."""
    secure_boot: Flag = False
    """Boot every VM with Secure Boot and a virtual TPM. Images then get NVIDIA's modules as Canonical signs them."""
    builder_machine: AzureMachine | None = None
    """The machine that bakes images. The default is the first of several with 4 vCPUs that the account can have."""
    prices: dict[Text, MachinePrice] = Field(default_factory=dict)
    """Your own prices, by machine. They win over the cloud's list prices."""

    @property
    def allows_failover(self) -> bool:
        return not (self.external or self.bucket) if self.failover is None else self.failover


CloudSettings = GcpSettings | AzureSettings


class Policy(Section):
    required_labels: Annotated[tuple[Text, ...], ONE_OR_MANY] = ()
    """Labels that every run must have."""
    max_cost: Dollars | None = None
    """The most that one run may cost at worst."""
    max_time: Duration | None = None
    """The longest limits.time."""
    max_gpus: Annotated[int, between(0, 10**6)] | None = None
    """The most GPUs that the team's live runs may hold together."""
    require_spot: Flag = False
    """Refuse runs on on-demand machines."""


class Workspace(Section):
    """What a team's runs share: the account, default labels and variables, and policy."""

    version: Version = 1
    """The version of this format."""
    gcp: GcpSettings = Field(default_factory=GcpSettings)
    azure: AzureSettings = Field(default_factory=AzureSettings)
    labels: Labels = Field(default_factory=dict)
    """Put on every run. A spec's own labels win."""
    env: Variables = Field(default_factory=dict)
    """Given to every job. A spec's own variables win."""
    policy: Policy = Field(default_factory=Policy)
    timings: dict[TimingName, Duration] = Field(default_factory=dict)
    """Intervals of the lifecycle, such as lost_after."""

    @property
    def clouds(self) -> list[str]:
        """The clouds that the file has a section for."""
        return [name for name in REMOTE_CLOUDS if name in self.model_fields_set]

    def timings_from(self, defaults: Timings) -> Timings:
        return dataclasses.replace(defaults, **self.timings)


REMOTE_CLOUDS = ("gcp", "azure")
"""Each has a section in the workspace file, a package in `clouds`, and a module in `agent/hosts`."""
CLOUDS = ("local", *REMOTE_CLOUDS)
DEFAULT_CLOUD = "local"


def find_workspace_file(*starts: Path) -> Path | None:
    """Returns the nearest file above the first start that has any."""
    folders = (folder for start in starts for folder in (start.resolve(), *start.resolve().parents))
    return next((folder / FILE_NAME for folder in folders if (folder / FILE_NAME).is_file()), None)
