"""One GCP project and region."""

import functools

from trainctl.clouds.gcp import credentials
from trainctl.clouds.gcp.api import GcpApi
from trainctl.clouds.gcp.config import PLACEHOLDER_PROJECT, GcpConfig
from trainctl.errors import CloudError
from trainctl.records.timings import Timings
from trainctl.spec.workspace import FILE_NAME, Workspace
from trainctl.store.bucket import Bucket


class GcpAccount:
    is_shared = True

    def __init__(self, workspace: Workspace, address: dict[str, str] | None) -> None:
        settings = workspace.gcp
        self.address = address or {
            "project": settings.project or credentials.default_project() or "",
            "region": settings.region or credentials.default_region(),
            "bucket": (settings.bucket or "").removeprefix("gs://").rstrip("/"),
        }
        project, region = self.address["project"] or PLACEHOLDER_PROJECT, self.address["region"]
        self.config = GcpConfig(region, self.address["bucket"] or None, settings, workspace.labels, project)
        self.timings = workspace.timings_from(Timings())
        self.is_configured = bool(self.address["project"])
        self.label = f"GCP ({project}, {region})"

    def sign_in(self) -> None:
        credentials.token()
        if not self.is_configured:
            raise CloudError(
                f"No GCP project is set. Put 'gcp: {{project: ID}}' in {FILE_NAME}, or set GOOGLE_CLOUD_PROJECT."
            )

    @functools.cached_property
    def api(self) -> GcpApi:
        self.sign_in()
        return GcpApi(self.config.project)

    @functools.cached_property
    def bucket(self) -> Bucket:
        self.sign_in()
        return Bucket.gcs(self.config.bucket, credentials.token)

    @functools.cached_property
    def state_bucket(self) -> Bucket:
        self.sign_in()
        return Bucket.gcs(self.config.names.state_bucket, credentials.token)
