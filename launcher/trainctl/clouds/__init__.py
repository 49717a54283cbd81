"""Each cloud is a package here, whose `cloud.py` has its descriptor. Other code uses the protocols of `base` alone."""

from __future__ import annotations

import importlib
from typing import TYPE_CHECKING

if TYPE_CHECKING:  # every local run's supervisor imports this package, and these would double the time of its start
    from trainctl.clouds.base import Cloud, CloudDescriptor
    from trainctl.spec.workspace import Workspace


def descriptor(name: str) -> CloudDescriptor:
    """Loads a cloud's code when it is first needed."""
    loaded: CloudDescriptor = importlib.import_module(f"{__name__}.{name}.cloud").DESCRIPTOR
    return loaded


def open_cloud(name: str, workspace: Workspace, address: dict[str, str] | None = None) -> Cloud:
    """Contacts nothing. Without an `address`, the workspace file and the cloud's own tools name the account."""
    return descriptor(name).open(workspace, address)
