"""Turns Python's values into the text that a spec file would hold, so that both pass the same checks."""

import os
from collections.abc import Mapping
from datetime import timedelta
from numbers import Number
from typing import Any

from trainctl.spec.document import MAX_DEPTH, Blank, Document
from trainctl.spec.faults import SourcePosition, SpecError, SpecFault

_SOURCE = SourcePosition("the spec")


def document_of(spec: Mapping[str, Any]) -> Document:
    return Document(_SOURCE.source, as_text(spec, ()), {(): _SOURCE})


def as_text(value: object, path: tuple[object, ...]) -> Any:
    """Returns lists, dicts and strings. `path` says where the value is, for errors."""
    if len(path) > MAX_DEPTH:
        raise SpecError([SpecFault(_SOURCE, f"nesting goes over {MAX_DEPTH} levels. Let no value contain itself.")])
    if hasattr(value, "tolist"):  # NumPy's and PyTorch's numbers and arrays
        value = value.tolist()
    if isinstance(value, Mapping):
        return {str(key): as_text(item, (*path, key)) for key, item in value.items()}
    if isinstance(value, list | tuple | range):
        return [as_text(item, (*path, index)) for index, item in enumerate(value)]
    if value is None:
        return Blank()
    if isinstance(value, bool):
        return "true" if value else "false"
    if isinstance(value, timedelta):
        return f"{round(value.total_seconds())}s"
    if isinstance(value, os.PathLike):
        return os.fsdecode(value)
    if isinstance(value, str | Number):
        return format(value)
    where, kind = ".".join(map(str, path)), type(value).__name__
    raise SpecError(
        [SpecFault(_SOURCE, f"{where}: a {kind} cannot be in a spec. Give text, a number, a list or a dict.")]
    )
