from pathlib import Path

import pytest

from tests.simcloud.azure import kinds as azure_kinds
from tests.simcloud.gcp import kinds as gcp_kinds


@pytest.fixture
def preview(cli, request):
    """Of a spec on the test module's CLOUD. The vendor's schema judges every resource."""

    def run(*sets, workspace="", code=0, cloud=None):
        cloud = cloud or request.module.CLOUD
        Path("spec.yaml").write_text(f"name: test\ncloud: {cloud}\nrun: torchrun train.py\n")
        Path("trainctl.workspace.yaml").write_text(workspace)
        found = cli("preview", "--json", *(f"--set={assignment}" for assignment in sets), code=code).json()
        for resource in found["resources"]:
            {"gcp": gcp_kinds, "azure": azure_kinds}[cloud].check(resource["type"], resource["inputs"])
        return found

    return run
