"""Records as JSON. Every stored record carries `format`.

A later release may add a field with a default and keep the format: readers skip fields that they do not know.
Any other change needs a new format, and `decode` must go on reading the old ones.
"""

import dataclasses
import functools
import json
import types
import typing
from datetime import datetime
from enum import Enum
from typing import Any, TypeVar

from trainctl.errors import RecordError

FORMAT = 1
T = TypeVar("T")


def encode(record: Any, **extra: str) -> bytes:
    return json.dumps({"format": FORMAT, **extra, **dataclasses.asdict(record)}).encode()


def decode(kind: type[T], data: bytes, where: str) -> T:
    return build(kind, parse(data, where), where)


def parse(data: bytes, where: str) -> dict[str, Any]:
    try:
        fields = dict(json.loads(data))
        newer = fields["format"] > FORMAT
    except (ValueError, KeyError, TypeError):
        raise RecordError(f"{where} is damaged: it is not a trainctl record. Restore or delete it.") from None
    if newer:
        raise RecordError(
            f"{where} has format {fields['format']}, and this release reads up to {FORMAT}. Upgrade trainctl."
        )
    return fields


def build(kind: type[T], fields: dict[str, Any], where: str) -> T:
    try:
        return typing.cast(T, _build(kind, fields))
    except (ValueError, TypeError, AttributeError) as error:
        raise RecordError(f"{where} is damaged, or needs a newer trainctl: {error}") from None


@functools.cache
def _hints(kind: type) -> dict[str, Any]:
    return typing.get_type_hints(kind)


def _build(kind: Any, value: Any) -> Any:
    origin, arguments = typing.get_origin(kind), typing.get_args(kind)
    if origin is types.UnionType:  # always `X | None`
        return None if value is None else _build(arguments[0], value)
    if kind is float and isinstance(value, str):  # a moment as RFC 3339 text, which is all that Terraform can write
        return datetime.fromisoformat(value.replace("Z", "+00:00")).timestamp()
    if origin is tuple:
        return tuple(_build(arguments[0], item) for item in value)
    if origin is None and isinstance(kind, type):
        if dataclasses.is_dataclass(kind):
            hints = _hints(kind)
            return kind(**{name: _build(hints[name], item) for name, item in value.items() if name in hints})
        if issubclass(kind, Enum):
            return kind(value)
    return value
