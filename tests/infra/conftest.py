import copy
import inspect
from pathlib import Path

import pytest

from tests.simcloud.azure import kinds as azure_kinds
from tests.simcloud.gcp import kinds as gcp_kinds
from trainctl_infra.capture import capture

_WORKSPACES = {}


def _capture_each_workspace_once(program, known_outputs):
    """Hundreds of previews have the same workspace, and running its program takes half of their time."""
    if ".workspace." not in program.__qualname__:
        return capture(program, known_outputs)
    arguments = repr(inspect.getclosurevars(program).nonlocals["args"])
    if arguments not in _WORKSPACES:
        _WORKSPACES[arguments] = capture(program, known_outputs)
    return copy.deepcopy(_WORKSPACES[arguments])


@pytest.fixture
def preview(cli, request, monkeypatch):
    """Of a spec on the test module's CLOUD. The vendor's schema judges every resource."""
    monkeypatch.setattr("trainctl_infra.capture.capture", _capture_each_workspace_once)

    def run(*sets, workspace="", code=0, cloud=None):
        cloud = cloud or request.module.CLOUD
        Path("spec.yaml").write_text(f"name: test\ncloud: {cloud}\nrun: torchrun train.py\n")
        Path("trainctl.workspace.yaml").write_text(workspace)
        found = cli("preview", "--json", *(f"--set={assignment}" for assignment in sets), code=code).json()
        for resource in found["resources"]:
            {"gcp": gcp_kinds, "azure": azure_kinds}[cloud].check(resource["type"], resource["inputs"])
        return found

    return run
