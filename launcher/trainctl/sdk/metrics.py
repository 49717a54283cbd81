"""Implements `trainctl.log`."""

from __future__ import annotations

import functools
import json
import operator
import os
from collections.abc import Iterator, Mapping
from typing import Any, SupportsFloat, SupportsIndex

from trainctl.sdk import contract


@functools.lru_cache(None)
def _open(path: str) -> int:
    return os.open(path, os.O_WRONLY | os.O_APPEND | os.O_CREAT, 0o644)


def as_number(name: str, value: SupportsFloat) -> float:
    try:
        if not isinstance(value, (str, bytes)):
            return float(value.item() if hasattr(value, "item") else value)
    except (TypeError, ValueError, RuntimeError):
        pass
    raise TypeError(f"trainctl.log: {name!r} is a {type(value).__name__} and not one number. Log its mean, or a part.")


def _flattened(values: Mapping[str, Any], prefix: str = "") -> Iterator[tuple[str, Any]]:
    for name, value in values.items():
        if isinstance(value, Mapping):
            yield from _flattened(value, f"{prefix}{name}/")
        else:
            yield f"{prefix}{name}", value


def log(values: Mapping[str, Any], step: SupportsIndex | None = None, *, every_rank: bool = False) -> None:
    """Records numbers, such as `{"loss": loss}`, on rank 0. Outside a run it only checks them.

    With no `step`, each name's points are counted from 0. With `every_rank`, each rank records, as in `loss/rank3`.
    Nested names are joined, so `{"val": {"loss": loss}}` records `val/loss`.
    """
    if (rank := os.environ.get("RANK", "0")) != "0" and not every_rank:
        return
    suffix = f"/rank{rank}" if every_rank else ""
    point = {f"{name}{suffix}": as_number(name, value) for name, value in _flattened(values)}
    if step is not None:
        point["step"] = operator.index(step)
    if path := os.environ.get(contract.METRICS_FILE):
        os.write(_open(path), json.dumps(point).encode() + b"\n")  # one write, so lines never interleave
