"""A captured resource graph, and the grants in it. Importing this needs no Pulumi."""

from dataclasses import dataclass
from typing import Any


@dataclass(frozen=True)
class Resource:
    type: str
    """Pulumi's type token."""
    name: str
    inputs: dict[str, Any]


@dataclass(frozen=True)
class Grant:
    member: str
    role: str
    scope: str
    description: str
    """What the member may do, in plain words."""
