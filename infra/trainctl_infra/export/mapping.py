"""How a Pulumi resource's inputs become a Terraform resource's arguments.

An input keeps its place, and its name in snake case, unless a rule says otherwise. So none is lost in silence.
"""

import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any

from trainctl_infra.export.hcl import Block
from trainctl_infra.graph import Resource


@dataclass(frozen=True)
class Implied:
    """Terraform has no such argument, and acts as if it had this value. None is any value."""

    value: object = None


@dataclass(frozen=True)
class Dropped:
    consequence: str


@dataclass(frozen=True)
class Computed:
    """From the input's value and the whole resource to an argument's value."""

    target: str
    value: Callable[[Any, Resource], object]


Rule = str | Implied | Dropped | Computed
"""Text is the new name: "" lifts a block's contents into its parent, and "/name" is at the resource's top."""


@dataclass(frozen=True)
class Kind:
    type: str
    file: str
    rules: Mapping[str, Rule] = field(default_factory=dict)
    """By the end of an input's dotted path."""
    added: Mapping[str, object] = field(default_factory=dict)
    id_attribute: str = "id"
    parts: Callable[[str, dict[str, Any]], list[tuple[str, str, Block]]] = lambda address, inputs: []
    """Further resources, each as a type, a name and a body, where Terraform makes one of several."""


@dataclass(frozen=True)
class TerraformProvider:
    name: str
    version: str
    settings: Block
    kinds: Mapping[str, Kind | Dropped]


_MAPS = {"labels", "tags", "headers", "metadata"}


def snake(name: str) -> str:
    return re.sub(r"(?<=[a-z0-9])(?=[A-Z])|(?<=[A-Z])(?=[A-Z][a-z])", "_", name).lower().replace("-", "_")


def convert(kind: Kind, resource: Resource, inputs: dict[str, Any], warn: Callable[[str], None]) -> Block:
    top = Block(kind.added)

    def move(values: dict[str, Any], prefix: str, block: Block) -> None:
        for key, value in values.items():
            path = f"{prefix}.{key}"
            matching = [end for end in kind.rules if path.endswith(f".{end}")]
            rule = kind.rules[max(matching, key=len)] if matching else snake(key)
            if isinstance(rule, Implied) and rule.value not in (None, value):
                rule = Dropped(f"Terraform acts as if it were {rule.value}")
            if isinstance(rule, Dropped):
                warn(f"{resource.kind} {resource.name}: {snake(path[1:])} is left out. {rule.consequence}.")
            elif isinstance(rule, Computed):
                block[rule.target] = rule.value(value, resource)
            elif isinstance(rule, str):
                place(value, path, top if rule.startswith("/") else block, rule.lstrip("/"))

    def place(value: Any, path: str, block: Block, name: str) -> None:
        items = value if isinstance(value, list) else [value]
        if name in _MAPS or not all(isinstance(item, dict) for item in items):
            block[name] = value
            return
        for item in items:
            move(item, path, inner := Block() if name else block)
            if name and (inner or not item):
                block.setdefault(name, []).append(inner)

    move(inputs, "", top)
    return top
