"""The kinds of value that the spec and the workspace file share: how each is read, shown and described."""

import re
from collections.abc import Callable
from pathlib import PurePosixPath
from typing import Annotated, Any

from pydantic import BaseModel, BeforeValidator, ConfigDict, PlainSerializer, WithJsonSchema, model_validator

from trainctl.spec import units
from trainctl.spec.document import Blank
from trainctl.spec.faults import quoted, suggest

MAX_VARIABLE_BYTES = 100_000  # Linux starts no program with a variable over 128 KiB

RESERVED_VARIABLES = re.compile(
    r"TRAINCTL_\w*|NUM_NODES|NUM_GPU_PER_NODE|NODE_RANK|(PET_)?MASTER_(ADDR|PORT)|PET_(NNODES|NODE_RANK|NPROC_PER_NODE)"
)


class Section(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True, defer_build=True)

    @model_validator(mode="before")
    @classmethod
    def _drop_blanks(cls, data: Any) -> Any:
        if not isinstance(data, dict):
            return data
        fields = cls.model_fields
        return {k: v for k, v in data.items() if not (k in fields and (v is None or isinstance(v, Blank)))}


def text(value: object) -> str:
    if isinstance(value, list | dict):
        kind = "list" if isinstance(value, list) else "map"
        raise ValueError(f"expected one value, and YAML reads this as a {kind}. Put it in quotes, or in a '|' block.")
    if re.search(r"[\0\ud800-\udfff]", str(value)):
        raise ValueError("this holds a NUL or bytes that are not text. Remove them.")
    return str(value)


def scalar(parse: Callable[[str], object]) -> BeforeValidator:
    return BeforeValidator(lambda value: parse(text(value)))


def one_of(*choices: str) -> BeforeValidator:
    def parse(typed: str) -> str:
        word = typed.strip().lower()
        if word not in choices:
            raise ValueError(f"{quoted(typed)} is unknown. {suggest(word, choices)}")
        return word

    return scalar(parse)


def matching(pattern: str, what: str, example: str, keep_case: bool = False) -> BeforeValidator:
    """Validates a cloud's identifier. The pattern is in lower case."""

    def parse(typed: str) -> str:
        if not re.fullmatch(pattern, word := typed.strip().lower()):
            raise ValueError(f"{quoted(typed)} is not {what}. Give one like '{example}'.")
        return typed.strip() if keep_case else word

    return scalar(parse)


def between(least: int, most: int) -> BeforeValidator:
    return scalar(lambda typed: units.whole_number(typed, least, most))


def at_least(least: int, most: int) -> BeforeValidator:
    """Validates a number that is a lower bound anyway, so that `8+` means the same as `8`."""
    return scalar(lambda typed: units.whole_number(typed.strip().removesuffix("+"), least, most))


def _filled(typed: str) -> str:
    if not typed.strip():
        raise ValueError("this is empty. Fill it in, or remove the line.")
    return typed


def variable_name(name: str) -> str:
    if "=" in name:
        raise ValueError("give the variable's name alone, with no '=' and no value.")
    if not re.fullmatch(r"[A-Za-z_][A-Za-z0-9_]*", name):
        raise ValueError("this is not a variable's name. Use letters, digits and '_', with no digit first.")
    if RESERVED_VARIABLES.fullmatch(name):
        raise ValueError("trainctl sets this variable itself. Remove it, or choose another name.")
    return name


def _variable_value(typed: str) -> str:
    if len(typed.encode()) > MAX_VARIABLE_BYTES:
        raise ValueError("this is over 100 kB, too long for a variable. Put it in a file in the workdir.")
    return typed


def _inner_path(typed: str) -> str:
    path = PurePosixPath(_filled(typed))
    if path.is_absolute() or ".." in path.parts or typed.startswith("~"):
        raise ValueError(f"{quoted(typed)} is outside the workdir. Give a path inside it, like 'runs/'.")
    if re.search(r"[*?]", typed):
        raise ValueError(f"{quoted(typed)} is a pattern. Name a file or a folder, like 'runs/'.")
    return str(path)


def _version(typed: str) -> int:
    if typed.strip() not in ("1", "1.0"):
        raise ValueError(f"this release reads version 1, not {quoted(typed)}. Upgrade trainctl, or write 1.")
    return 1


def _json_type(*types: str) -> WithJsonSchema:
    return WithJsonSchema({"type": list(types)})


ONE_OR_MANY = BeforeValidator(lambda value: [value] if isinstance(value, str) else value)

Text = Annotated[str, scalar(_filled), _json_type("string", "number")]
Flag = Annotated[bool, scalar(units.boolean), _json_type("boolean", "string")]
Duration = Annotated[float, scalar(units.duration), PlainSerializer(units.format_duration), _json_type("string")]
Gigabytes = Annotated[
    float, scalar(units.gigabytes), PlainSerializer(units.format_gigabytes), _json_type("string", "number")
]
Dollars = Annotated[float, scalar(units.dollars), _json_type("number", "string")]
InnerPath = Annotated[str, scalar(_inner_path)]
Number = Annotated[int | float, scalar(units.number), _json_type("number", "string")]
Value = Annotated[str, scalar(_variable_value), _json_type("string", "number", "boolean", "null")]
VariableName = Annotated[str, scalar(variable_name)]
Variables = dict[VariableName, Value]
Labels = dict[Annotated[str, scalar(_filled)], Value]
Version = Annotated[int, scalar(_version), WithJsonSchema({"const": 1})]
