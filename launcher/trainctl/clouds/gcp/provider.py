"""Points Pulumi at a GCP project."""

from dataclasses import dataclass

from trainctl.clouds.gcp import credentials
from trainctl.clouds.gcp.account import GcpAccount
from trainctl.clouds.gcp.errors import explain
from trainctl.clouds.gcp.services import GcpWorkspaceApi
from trainctl.clouds.pulumi.vendor import Programs
from trainctl.errors import TrainctlError


@dataclass
class GcpProvider:
    account: GcpAccount
    sdk = "pulumi_gcp"
    extra = "gcp"

    def programs(self, live: bool) -> Programs:
        from trainctl.clouds.gcp.programs import GcpPrograms

        account = self.account
        if live:
            return GcpPrograms(account.config, account.timings, GcpWorkspaceApi(account).role_suffix)
        return GcpPrograms(account.config, account.timings)

    def engine_settings(self) -> tuple[str, dict[str, str]]:
        config = self.account.config
        place = {"GOOGLE_PROJECT": config.project, "GOOGLE_REGION": config.region}
        return self.account.state_bucket.url, place | credentials.engine_variables()

    def resource_lookup(self) -> None:
        """This provider drops whatever is missing at a refresh, and its delete fails for a missing group."""

    def explain(self, message: str) -> TrainctlError:
        return explain(message, self.account.config.project)
