"""Records as JSON. Every stored record carries `format`.

A later release may add a field with a default and keep the format: readers skip fields that they do not know.
Any other change needs a new format, and `decode` must go on reading the old ones.
"""

import dataclasses
import functools
import json
import types
import typing
from collections.abc import Callable
from datetime import datetime
from enum import Enum
from typing import Any, TypeVar

from trainctl.errors import RecordError

FORMAT = 1
T = TypeVar("T")
MARKER = json.dumps({"format": FORMAT}).encode()
"""This is the content of a record whose key says everything."""


def encode(record: Any, **extra: str) -> bytes:
    return json.dumps({"format": FORMAT, **extra, **_fields(record)}, default=_plain).encode()


def _plain(part: Any) -> Any:
    return sorted(part) if isinstance(part, frozenset) else _fields(part)


def _fields(part: Any) -> dict[str, Any]:
    return {field.name: getattr(part, field.name) for field in dataclasses.fields(part)}


def decode(kind: type[T], data: bytes, where: str) -> T:
    return build(kind, parse(data, where), where)


def parse(data: bytes, where: str) -> dict[str, Any]:
    try:
        fields = dict(json.loads(data))
        newer = fields["format"] > FORMAT
    except (ValueError, KeyError, TypeError):
        raise RecordError(f"{where} is damaged: it is not a trainctl record. Restore it, or destroy its run.") from None
    if newer:
        raise RecordError(
            f"{where} has format {fields['format']}, and this release reads up to {FORMAT}. Upgrade trainctl."
        )
    return fields


def build(kind: type[T], fields: dict[str, Any], where: str) -> T:
    try:
        return typing.cast(T, _builder(typing.cast(Any, kind))(fields))
    except (ValueError, TypeError, AttributeError) as error:
        raise RecordError(f"{where} is damaged, or needs a newer trainctl: {error}") from None


@functools.cache
def _builder(kind: Any) -> Callable[[Any], Any]:
    """Returns a function that builds this type from JSON. It is cached, since a log has millions of lines."""
    origin, arguments = typing.get_origin(kind), typing.get_args(kind)
    if origin in (types.UnionType, typing.Union):  # always `X | None`
        present = _builder(arguments[0])
        return lambda value: None if value is None else present(value)
    if origin in (tuple, frozenset):
        item = _builder(arguments[0])
        return lambda value: origin(map(item, value))
    if origin is None and isinstance(kind, type):
        if dataclasses.is_dataclass(kind):
            fields = {name: _builder(hint) for name, hint in typing.get_type_hints(kind).items()}
            return lambda value: kind(**{name: fields[name](item) for name, item in value.items() if name in fields})
        if issubclass(kind, Enum):
            return kind
    return _number if kind is float else lambda value: value


def _number(value: Any) -> Any:
    """A moment may be RFC 3339 text, which is all that Terraform can write."""
    return datetime.fromisoformat(value.replace("Z", "+00:00")).timestamp() if isinstance(value, str) else value
