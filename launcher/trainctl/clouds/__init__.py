"""The clouds, behind the one protocol of `base`. No code outside this package asks which cloud it is on."""

import importlib
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from trainctl.clouds.base import Cloud


def cloud_kind(name: str) -> type["Cloud"]:
    """A cloud's code is loaded when it is first needed."""
    kind: type[Cloud] = getattr(importlib.import_module(f"{__name__}.{name}.cloud"), f"{name.capitalize()}Cloud")
    return kind
