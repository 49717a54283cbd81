"""Points Pulumi at an Azure subscription."""

from collections.abc import Callable
from dataclasses import dataclass

from trainctl.clouds.azure import credentials
from trainctl.clouds.azure.account import AzureAccount
from trainctl.clouds.azure.errors import explain
from trainctl.clouds.pulumi.vendor import Programs
from trainctl.errors import TrainctlError
from trainctl_infra.azure import names


@dataclass
class AzureProvider:
    account: AzureAccount
    sdk = "pulumi_azure_native"
    extra = "azure"

    def programs(self, live: bool) -> Programs:
        from trainctl.clouds.azure.programs import AzurePrograms

        account = self.account
        if live:
            return AzurePrograms(account.config, account.timings, credentials.claim("tid"), account.api.principal)
        return AzurePrograms(account.config, account.timings)

    def engine_settings(self) -> tuple[str, dict[str, str]]:
        config = self.account.config
        return f"azblob://{names.STATE}", credentials.engine_variables(config.subscription, config.names.state_account)

    def resource_lookup(self) -> Callable[[str], bool]:
        """A refresh fails for a missing role or container, while a delete accepts any 404."""
        return lambda resource_id: self.account.api.get(resource_id) is not None

    def explain(self, message: str) -> TrainctlError:
        return explain(message, self.account.config.subscription)
