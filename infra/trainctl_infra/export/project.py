"""What an export is made from. Importing this needs no Pulumi."""

import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from trainctl_infra.export.mapping import TerraformProvider


@dataclass(frozen=True)
class TemplateVariable:
    """A value that is not known until the project is applied. The program is built with `placeholder` for it."""

    name: str
    placeholder: str
    description: str = ""
    default: str | None = None
    terraform: str | None = None
    """With no expression, it is a variable of the project."""
    python: str | None = None


@dataclass(frozen=True)
class ExportSpec:
    """One call that makes everything."""

    launch: Callable[..., object]
    arguments: Mapping[str, Any]
    symbols: tuple[TemplateVariable, ...]
    """Each comes after those that its expression uses."""
    known_outputs: Callable[[str, dict[str, Any]], dict[str, Any]]
    provider: TerraformProvider
    secrets: Sequence[str]
    """The names of the job's secrets."""
    pulumi_package: str
    pulumi_account_setting: str
    """The key of Pulumi's configuration that names the account."""

    def pieces(self, text: str) -> Iterator[str | TemplateVariable]:
        by_placeholder = {symbol.placeholder: symbol for symbol in self.symbols}
        pattern = "|".join(map(re.escape, sorted(by_placeholder, key=len, reverse=True)))
        for index, piece in enumerate(re.split(f"({pattern})", text)):
            if piece:
                yield by_placeholder[piece] if index % 2 else piece

    def needed(self, used: set[str], expression: Callable[[TemplateVariable], str | None]) -> list[TemplateVariable]:
        """Returns the symbols that were used, and those that their expressions use."""
        for symbol in reversed(self.symbols):
            if symbol.name in used:
                used = used | set(re.findall(r"\w+", expression(symbol) or ""))
        return [symbol for symbol in self.symbols if symbol.name in used]


@dataclass
class Project:
    files: dict[str, str] = field(default_factory=dict)
    variables: list[TemplateVariable] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)

    def add_file(self, name: str, text: str) -> str:
        """Returns the file's path. If the name has other text already, it gets a number."""
        stem, _, extensions = name.partition(".")
        path, number = f"files/{name}", 1
        while self.files.setdefault(path, text) != text:
            number += 1
            path = f"files/{stem}-{number}.{extensions}"
        return path
