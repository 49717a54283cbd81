"""Checks a document against its model, and words each fault for the user."""

import copy
import types
import typing
from collections.abc import Iterator
from typing import Any, TypeVar

from pydantic import ValidationError
from pydantic_core import ErrorDetails

from trainctl.spec.document import Document
from trainctl.spec.faults import KeyPath, closest, quoted, suggest
from trainctl.spec.fields import Section
from trainctl.spec.workspace import FILE_NAME

S = TypeVar("S", bound=Section)

_OTHER_NAMES = {
    "num_nodes": "resources.nodes",
    "accelerators": "resources.gpus",
    "instance_type": "resources.machine",
    "machine_type": "resources.machine",
    "use_spot": "resources.spot",
    "disk_size": "resources.disk",
    "command": "run",
    "commands": "run",
    "script": "run",
    "environment": "env",
    "file_mounts": "inputs",
    "docker_image": "container",
    "timeout": "limits.time",
    "n_trials": "sweep.trials",
    "direction": "sweep.goal",
    "search_space": "sweep.space",
    "parameters": "sweep.space",
}
"""These are other launchers' names for a spec's fields."""
_OF_THE_WORKSPACE = {
    **dict.fromkeys(["region", "regions", "location", "project", "project_id"], "gcp: {project: NAME, region: REGION}"),
    **dict.fromkeys(["subscription", "subscription_id"], "azure: {subscription: ID, region: REGION}"),
    **dict.fromkeys(["gcp", "azure", "policy", "timings", "failover_regions", "bucket", "subnet"], ""),
}
"""People look for these settings in the spec. Each is mapped to an example."""


def check(model: type[S], document: Document, stand_ins: dict[str, str] | None = None) -> S:
    """Adds the faults to the document, and returns the model without its faulty fields.

    Later checks can then run, and the user hears of every fault at once. `stand_ins` replace required fields.
    """
    data = copy.deepcopy(document.data)
    try:
        return model.model_validate(data)
    except ValidationError as failure:
        errors = failure.errors()
    meant = {_meant(model, _path(error)) for error in errors if error["type"] == "extra_forbidden"}
    for error in errors:
        if not (error["type"] == "missing" and _path(error) in meant):
            document.fault(_path(error), _message(model, _path(error), error))
        _remove(data, _path(error))
    while True:  # a section that has lost a required field goes too
        try:
            return model.model_validate({**(stand_ins or {}), **data})
        except ValidationError as failure:
            for error in failure.errors():
                _remove(data, _path(error)[: -1 if error["type"] == "missing" else None])


def _path(error: ErrorDetails) -> KeyPath:
    return tuple(part for part in error["loc"] if part != "[key]")


def _meant(model: type[Section], unknown: KeyPath) -> KeyPath:
    section, word = section_at(model, unknown[:-1]), str(unknown[-1])
    near = closest(word, section.model_fields) if section else None
    return (*unknown[:-1], near) if near else tuple(_OTHER_NAMES.get(word, "").split("."))


def section_at(model: type[Section], path: KeyPath) -> type[Section] | None:
    kind = type_at(model, path)
    return kind if isinstance(kind, type) and typing.get_origin(kind) is None and issubclass(kind, Section) else None


def type_at(model: type[Section], path: KeyPath) -> Any:
    kind: Any = model
    for part in path:
        if typing.get_origin(kind) is dict:
            kind = typing.get_args(kind)[1]
        else:
            field = getattr(kind, "model_fields", {}).get(part)
            kind = field and field.annotation
        if typing.get_origin(kind) in (types.UnionType, typing.Union) and types.NoneType in typing.get_args(kind):
            kind = typing.get_args(kind)[0]
        if typing.get_origin(kind) is typing.Annotated:
            kind = typing.get_args(kind)[0]
    return kind


def _message(model: type[Section], path: KeyPath, error: ErrorDetails) -> str:
    name = ".".join(part for part in path if isinstance(part, str))
    name = name if len(name) < 80 and name.isprintable() else quoted(name)
    match error["type"]:
        case "extra_forbidden":
            return _unknown(model, path)
        case "missing":
            section = section_at(model, path[:-1])
            assert section
            (example,) = section.model_fields[str(path[-1])].examples or ["value"]
            return f"'{name}' is missing. Add a line like '{path[-1]}: {example}'."
        case "value_error":
            return f"{name}: {error['ctx']['error']}"
        case "tuple_type":
            return f"{name}: expected a list. Write it as '[first, second]'."
        case _:
            section = section_at(model, path)
            example = next(iter(section.model_fields)) if section else "NAME"
            return f"{name}: expected indented lines like '{example}: value', with a space after the colon."


def _unknown(model: type[Section], path: KeyPath) -> str:
    *parents, word = map(str, path)
    section = section_at(model, path[:-1])
    assert section
    unknown = f"unknown field {quoted(word)}" + (f" in {'.'.join(parents)}." if parents else ".")
    if word in _OF_THE_WORKSPACE and "run" in model.model_fields and parents in ([], ["resources"]):
        example = f", like '{_OF_THE_WORKSPACE[word]}'" if _OF_THE_WORKSPACE[word] else ""
        zones = " A spec may choose 'zones' in it." if word.startswith(("region", "location")) else ""
        return f"{unknown} Set it in the workspace file, {FILE_NAME}{example}.{zones}"
    if not closest(word, section.model_fields):
        everywhere = dict(_all_fields(model, ""))
        elsewhere = everywhere.get(closest(word, everywhere) or "") or _OTHER_NAMES.get(word)
        if elsewhere in everywhere.values():
            return f"{unknown} Did you mean '{elsewhere}'?"
    return f"{unknown} {suggest(word, list(section.model_fields))}"


def _all_fields(section: type[Section], prefix: str) -> Iterator[tuple[str, str]]:
    for name in section.model_fields:
        yield name, prefix + name
        if inner := section_at(section, (name,)):
            yield from _all_fields(inner, f"{prefix}{name}.")


def _remove(data: dict[str, Any], path: KeyPath) -> None:
    """Removes the value, or the whole list that holds it."""
    name, *rest = path
    assert isinstance(name, str)
    if rest and isinstance(rest[0], str) and isinstance(data.get(name), dict):
        _remove(data[name], tuple(rest))
    else:
        data.pop(name, None)
