"""Puts the parts of `cloud: gcp` together."""

from trainctl.clouds.base import Cloud, CloudDescriptor
from trainctl.clouds.gcp import credentials
from trainctl.clouds.gcp.account import GcpAccount
from trainctl.clouds.gcp.capacity import GcpCapacity
from trainctl.clouds.gcp.catalog import CATALOG
from trainctl.clouds.gcp.checks import GcpChecks
from trainctl.clouds.gcp.groups import GcpGroups, GcpSsh
from trainctl.clouds.gcp.machines import GcpMachines
from trainctl.clouds.gcp.prices import GcpPriceList
from trainctl.clouds.gcp.provider import GcpProvider
from trainctl.clouds.gcp.services import GcpImageApi, GcpSecrets, GcpWorkspaceApi
from trainctl.clouds.gcp.watchdogs import GcpWatchdogs
from trainctl.clouds.pulumi.image_builder import ImageBuilder
from trainctl.clouds.pulumi.planner import PulumiPlanner
from trainctl.clouds.pulumi.preflight import PulumiPreflight
from trainctl.clouds.pulumi.prices import CachedPrices
from trainctl.clouds.pulumi.stacks import Stacks
from trainctl.clouds.pulumi.workspace import PulumiWorkspace
from trainctl.spec.workspace import Workspace


def _open(workspace: Workspace, address: dict[str, str] | None) -> Cloud:
    account = GcpAccount(workspace, address)
    config, capacity, workspace_api = account.config, GcpCapacity(account), GcpWorkspaceApi(account)
    stacks = Stacks(account, GcpProvider(account), account.timings)
    images = ImageBuilder(stacks, config, GcpImageApi(account), capacity)
    groups, watchdogs = GcpGroups(stacks, account), GcpWatchdogs(account)
    prices = CachedPrices(config, CATALOG, GcpPriceList(account), account.timings)
    return Cloud(
        name="gcp",
        timings=account.timings,
        policy=workspace.policy,
        self_delete=config.settings.self_delete,
        external_workspace=config.settings.external,
        allows_failover=config.allows_failover,
        account=account,
        machines=GcpMachines(config),
        capacity=capacity,
        preflight=PulumiPreflight(stacks, config, capacity, GcpChecks(account), images, groups, watchdogs, prices),
        groups=groups,
        secrets=GcpSecrets(account),
        ssh=GcpSsh(account),
        workspace=PulumiWorkspace(stacks, config, workspace_api, images),
        images=images,
        planner=PulumiPlanner(stacks, config, workspace_api, images, CATALOG),
        watchdogs=watchdogs,
        prices=prices,
    )


DESCRIPTOR = CloudDescriptor(_open, CATALOG, "gs", credentials.token)
