"""The clouds, behind the one protocol of `base`. No code outside this package asks which cloud it is on."""

from trainctl.clouds.azure.cloud import AzureCloud
from trainctl.clouds.base import Cloud
from trainctl.clouds.gcp.cloud import GcpCloud
from trainctl.clouds.local.cloud import LocalCloud

CLOUDS: dict[str, type[Cloud]] = {"local": LocalCloud, "gcp": GcpCloud, "azure": AzureCloud}
