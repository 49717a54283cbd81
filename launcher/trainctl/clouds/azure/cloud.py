"""Puts the parts of `cloud: azure` together."""

from trainctl.clouds.azure import credentials
from trainctl.clouds.azure.account import AzureAccount
from trainctl.clouds.azure.capacity import AzureCapacity
from trainctl.clouds.azure.catalog import CATALOG
from trainctl.clouds.azure.checks import AzureChecks
from trainctl.clouds.azure.groups import AzureGroups, AzureSsh
from trainctl.clouds.azure.machines import AzureMachines
from trainctl.clouds.azure.prices import AzurePriceList
from trainctl.clouds.azure.provider import AzureProvider
from trainctl.clouds.azure.services import AzureImageApi, AzureSecrets, AzureWorkspaceApi
from trainctl.clouds.azure.watchdogs import AzureWatchdogs
from trainctl.clouds.base import Cloud, CloudDescriptor
from trainctl.clouds.pulumi.image_builder import ImageBuilder
from trainctl.clouds.pulumi.planner import PulumiPlanner
from trainctl.clouds.pulumi.preflight import PulumiPreflight
from trainctl.clouds.pulumi.prices import CachedPrices
from trainctl.clouds.pulumi.stacks import Stacks
from trainctl.clouds.pulumi.workspace import PulumiWorkspace
from trainctl.spec.workspace import Workspace


def _open(workspace: Workspace, address: dict[str, str] | None) -> Cloud:
    account = AzureAccount(workspace, address)
    config, capacity, workspace_api = account.config, AzureCapacity(account), AzureWorkspaceApi(account)
    stacks = Stacks(account, AzureProvider(account), account.timings)
    images = ImageBuilder(stacks, config, AzureImageApi(account), capacity)
    groups, watchdogs = AzureGroups(stacks, account), AzureWatchdogs(account)
    prices = CachedPrices(config, CATALOG, AzurePriceList(), account.timings)
    return Cloud(
        name="azure",
        timings=account.timings,
        policy=workspace.policy,
        self_delete=config.settings.self_delete,
        external_workspace=config.settings.external,
        allows_failover=config.allows_failover,
        account=account,
        machines=AzureMachines(config),
        capacity=capacity,
        preflight=PulumiPreflight(stacks, config, capacity, AzureChecks(account), images, groups, watchdogs, prices),
        groups=groups,
        secrets=AzureSecrets(account),
        ssh=AzureSsh(account),
        workspace=PulumiWorkspace(stacks, config, workspace_api, images),
        images=images,
        planner=PulumiPlanner(stacks, config, workspace_api, images, CATALOG),
        watchdogs=watchdogs,
        prices=prices,
    )


DESCRIPTOR = CloudDescriptor(_open, CATALOG, "az", credentials.storage_token)
