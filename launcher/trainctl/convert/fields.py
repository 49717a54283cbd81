"""Reads a map of another launcher's, and remembers what was not read, so that no field is dropped in silence."""

import re
from collections.abc import Iterator
from typing import Any

from trainctl.spec import units


class Inexpressible(Exception):
    """No spec can mean what the file means. The message says why, and what to do."""


class Fields:
    """A name matches in camelCase and in snake_case. A null counts as absent."""

    def __init__(self, data: object, path: str = "") -> None:
        if not isinstance(data, dict):
            raise Inexpressible(f"{path}: expected indented lines of 'field: value'.")
        self.path = path
        self._unread = {_plain(name): (str(name), value) for name, value in data.items() if value is not None}
        self._sections: list[Fields] = []

    def __contains__(self, name: str) -> bool:
        return _plain(name) in self._unread

    def where(self, name: str) -> str:
        return f"{self.path}.{name}" if self.path else name

    def take(self, name: str, default: Any = None) -> Any:
        return self._unread.pop(_plain(name), (name, default))[1]

    def skip(self, *names: str) -> None:
        """Passes over fields that have no effect on the job."""
        for name in names:
            self.take(name)

    def text(self, name: str, default: str = "") -> str:
        if isinstance(value := self.take(name, default), list | dict):
            raise Inexpressible(f"{self.where(name)}: expected one value, and this is a list or a map.")
        return str(value)

    def required(self, name: str) -> str:
        if not (value := self.text(name)):
            raise Inexpressible(f"{self.where(name)} is missing. Add it.")
        return value

    def number(self, name: str, default: float | None = None) -> float:
        """Text counts too, since YAML reads `1e-5` as text, and Google's JSON has integers in quotes."""
        if default is not None and name not in self:
            return default
        try:
            return units.number(self.required(name))
        except ValueError as error:
            raise Inexpressible(f"{self.where(name)}: {error}") from None

    def items(self, name: str) -> list[Any]:
        if not isinstance(value := self.take(name, []), list):
            raise Inexpressible(f"{self.where(name)}: expected a list, like '[first, second]'.")
        return value

    def mapping(self, name: str) -> dict[str, Any]:
        """Returns a map whose keys are the user's own, such as the names of variables."""
        if not isinstance(value := self.take(name, {}), dict):
            raise Inexpressible(f"{self.where(name)}: expected indented lines of 'name: value'.")
        return {str(key): item for key, item in value.items()}

    def inner(self, data: object, name: str) -> "Fields":
        self._sections.append(section := Fields(data, self.where(name)))
        return section

    def section(self, name: str) -> "Fields":
        return self.inner(self.take(name, {}), name)

    def sections(self, name: str) -> list["Fields"]:
        return [self.inner(item or {}, f"{name}[{index}]") for index, item in enumerate(self.items(name))]

    def unread(self) -> Iterator[str]:
        yield from (self.where(name) for name, _ in self._unread.values())
        for section in self._sections:
            yield from section.unread()


def _plain(name: object) -> str:
    return re.sub("_", "", str(name)).lower()
