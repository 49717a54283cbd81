"""The spec's `sweep` block."""

import contextlib
import json
import math
import re
from typing import Annotated, Any, Literal, get_args

from pydantic import (
    BeforeValidator,
    Field,
    WithJsonSchema,
    field_validator,
    model_serializer,
    model_validator,
)

from trainctl.records.space import Dimension, size_of
from trainctl.spec import units
from trainctl.spec.document import Blank
from trainctl.spec.faults import quoted
from trainctl.spec.fields import (
    Duration,
    Flag,
    Number,
    Section,
    Text,
    Value,
    between,
    one_of,
    scalar,
    text,
    variable_name,
)

MAX_TRIALS = 10_000
MAX_DIMENSIONS = 100
MAX_CHOICES = 1000

_SYNONYMS = {
    **dict.fromkeys(["float", "double"], "uniform"),
    **dict.fromkeys(["loguniform", "log_float", "log_uniform_values"], "log_uniform"),
    **dict.fromkeys(["integer", "int_uniform"], "int"),
    **dict.fromkeys(["int_log", "int_log_uniform", "int_loguniform", "logint"], "log_int"),
    **dict.fromkeys(["choice", "discrete", "constant"], "categorical"),
    **dict.fromkeys(["min", "minimise"], "minimize"),
    **dict.fromkeys(["max", "maximise"], "maximize"),
}
_IN_USE = re.compile(
    r"PATH|HOME|USER|LOGNAME|SHELL|(OLD)?PWD|TMPDIR|TERM|TZ|LANG|LC_[A-Z]+|(DY)?LD_\w+|PYTHON[A-Z]+|VIRTUAL_ENV"
    r"|BASH\w*|_|IFS|ENV|CDPATH|PS[0-4]|E?UID|PPID|GROUPS|S?RANDOM|SECONDS|LINENO|SHLVL|SHELLOPTS|OPT(IND|ARG|ERR)"
    r"|HOST(NAME|TYPE)|(OS|MACH)TYPE|EPOCH(SECONDS|REALTIME)|CUDA_VISIBLE_DEVICES|CLOUD_ML_\w+|(?i:(https?|no)_proxy)"
    r"|(LOCAL_|GROUP_)?RANK|(LOCAL_)?WORLD_SIZE"
)
_JSON_SCALAR = re.compile(r"-?(0|[1-9]\d*)(\.\d+)?([eE][-+]?\d+)?|true|false|null")


def _canonical(value: object) -> str:
    word = re.sub("[- ]", "_", text(value).strip().lower())
    return _SYNONYMS.get(word, word)


def variable_for(name: str) -> str:
    return re.sub(r"\W", "_", name)


def _setting_name(name: str) -> str:
    if not re.fullmatch(r"\+{0,2}[A-Za-z_][A-Za-z0-9_./-]*", name):  # Hydra adds a key with `+`
        raise ValueError(
            "this is not a setting's name. Use letters, digits, '_', '.', '-' and '/', with a letter first."
        )
    if _IN_USE.fullmatch(variable := variable_for(name)):
        raise ValueError(f"this would overwrite the variable {variable}, which the job needs. Try 'hp_{name.lower()}'.")
    variable_name(variable)  # it refuses the variables that trainctl sets
    return name


def _as_json(value: object) -> str:
    """Numbers keep the form in which they were typed."""
    if isinstance(value, list):
        return f"[{', '.join(map(_as_json, value))}]"
    if isinstance(value, dict):
        return "{" + ", ".join(f"{json.dumps(key)}: {_as_json(item)}" for key, item in value.items()) + "}"
    if isinstance(value, Blank):
        return "null"
    return str(value) if _JSON_SCALAR.fullmatch(str(value)) else json.dumps(value, ensure_ascii=False)


def _spelled_out(setting: object) -> object:
    """A list stands for choices, and a single value for a constant."""
    if isinstance(setting, Blank):
        raise ValueError("this is empty. Give a range like '{min: 0.0, max: 0.5}', a list of choices, or one value.")
    if isinstance(setting, dict | Range):
        return setting
    return {"values": setting if isinstance(setting, list) else [setting]}


def _inferred_distribution(fields: dict[str, Any]) -> str:
    if "values" in fields:
        return "categorical"
    typed = [str(fields[name]).strip() for name in ("min", "max", "step") if fields.get(name) is not None]
    return "int" if typed and all(re.fullmatch(r"[-+]?[\d_]+", number) for number in typed) else "uniform"


def _as_written(typed: str) -> str | float:
    """Returns a number, unless that would be written back as other text."""
    with contextlib.suppress(ValueError):
        return number if str(number := units.number(typed)) == typed else typed
    return typed


Choice = Annotated[
    Value,
    BeforeValidator(lambda value: _as_json(value) if isinstance(value, list | dict) else value),
    WithJsonSchema({"type": ["string", "number", "boolean", "null", "array", "object"]}),
]
SettingName = Annotated[str, scalar(_setting_name)]
Distribution = Literal["uniform", "log_uniform", "int", "log_int", "categorical"]
Goal = Literal["minimize", "maximize"]
Sampler = Literal["auto", "tpe", "gp", "random", "grid"]


class Range(Section):
    """The values that one setting may take."""

    distribution: Annotated[Distribution, one_of(*get_args(Distribution)), BeforeValidator(_canonical)] | None = None
    """By default it is categorical with `values`, int if `min` and `max` are typed as integers, and else uniform."""
    min: Number | None = None
    max: Number | None = None
    """Both ends are included."""
    step: Number | None = None
    """Values are this far apart. It applies to uniform and int."""
    log: Flag = False
    """Makes uniform or int logarithmic."""
    values: tuple[Choice, ...] = ()
    """A categorical setting takes these values. Each arrives exactly as typed, and a list or a map as JSON."""
    value: Choice | None = None
    """A constant, which means the same as `values` with one item."""

    @model_validator(mode="before")
    @classmethod
    def _infer(cls, data: Any) -> Any:
        if not isinstance(data, dict):
            return data
        fields = {name: item for name, item in data.items() if name == "value" or not isinstance(item, Blank)}
        if "value" in fields:
            if fields.keys() & {"values", "min", "max"}:
                raise ValueError("'value' makes the setting a constant. Remove it, or remove the other fields.")
            fields["values"] = [fields.pop("value")]
        return {"distribution": _inferred_distribution(fields)} | fields

    @property
    def is_log(self) -> bool:
        return self.log or self.distribution in ("log_uniform", "log_int")

    @property
    def is_whole(self) -> bool:
        return self.distribution in ("int", "log_int")

    def dimension(self, name: str) -> Dimension:
        if self.min is None or self.max is None:
            return Dimension(name, texts=self.values)
        step = self.step or (1 if self.is_whole else None)
        return Dimension(name, self.min, self.max, step, self.is_log, self.is_whole)

    @model_validator(mode="after")
    def _is_sound(self) -> "Range":
        if fault := self._choices_fault() if self.distribution == "categorical" else self._bounds_fault():
            raise ValueError(fault)
        return self

    def _choices_fault(self) -> str | None:
        if not 0 < len(self.values) <= MAX_CHOICES:
            return f"give from 1 to {MAX_CHOICES} values, like 'values: [adam, sgd]'."
        if self.log or (self.min, self.max, self.step) != (None, None, None):
            return "categorical takes 'values' alone. Remove the rest, or choose another distribution."
        twice = [value for value in self.values if self.values.count(value) > 1]
        return f"{quoted(twice[0])} is listed twice. Keep one." if twice else None

    def _bounds_fault(self) -> str | None:
        low, high, step = self.min, self.max, self.step
        if self.values:
            return "'values' is for 'distribution: categorical'. Use that, or give 'min' and 'max'."
        if low is None or high is None:
            return f"{self.distribution} needs both 'min' and 'max'. Add the missing one."
        if low > high:
            return f"min ({low}) is above max ({high}). Swap them."
        if self.is_whole and not all(isinstance(number, int) for number in (low, high, step or 1)):
            return f"{self.distribution} takes whole numbers. Round them, or use uniform."
        if self.is_log and low <= 0:
            return "a logarithmic range needs a min above 0. Give the value itself, like 1e-5, and not its exponent."
        if step is not None and self.is_log:
            return "a logarithmic range takes no step. Remove it, or list the values as categorical."
        if step is not None and (step <= 0 or (high - low) / step > 1e9):
            return "give a step above 0 that makes at most a billion values, or remove it."
        return None

    @model_serializer
    def _shaped_like_the_file(self) -> dict[str, Any]:
        fields = dict(self) | {"log": self.log or None, "values": list(map(_as_written, self.values)) or None}
        return {name: value for name, value in fields.items() if value is not None}


Setting = Annotated[Range, BeforeValidator(_spelled_out, json_schema_input_type=Range | list[Any] | str | float | bool)]


class Sweep(Section):
    """Searches for the best settings. `limits` are totals for the whole sweep."""

    trials: Annotated[int, between(1, MAX_TRIALS)] | None = None
    """This many trials run. One that fails or is pruned counts. By default a grid tries every point."""
    parallel: Annotated[int, between(1, 256)] = 1
    """This many trials run at once. Each gets the whole of `resources`."""
    trial_time: Duration | None = None
    """A trial fails when it has taken this long."""
    metric: Text = Field(examples=["loss"])
    """Trials are compared by what they log under this name."""
    rank_by: Annotated[Literal["last", "best"], one_of("last", "best")] = "last"
    """A trial's value is the last one that it logs, or the best one."""
    goal: Annotated[Goal, one_of(*get_args(Goal)), BeforeValidator(_canonical)] = "minimize"
    sampler: Annotated[Sampler, one_of(*get_args(Sampler))] = "auto"
    """auto picks from the space and the number of trials."""
    pruner: Annotated[Literal["none", "median", "hyperband"], one_of("none", "median", "hyperband")] = "none"
    """Stops trials whose logged steps look poor."""
    seed: Annotated[int, between(0, 2**32 - 1)] | None = None
    """This seeds the sampler. The default differs from sweep to sweep."""
    space: dict[SettingName, Setting] = Field(examples=["{lr: {min: 1e-5, max: 1e-1, log: true}}"])
    """The settings to search. In `run`, ${NAME} is one of them, and ${args} is all of them as options."""

    @field_validator("metric")
    @classmethod
    def _is_a_metric(cls, name: str) -> str:
        if name == "step":
            raise ValueError("'step' counts the points, and is no metric. Log the value under another name.")
        return name

    @field_validator("space")
    @classmethod
    def _has_room(cls, space: dict[str, Range]) -> dict[str, Range]:
        if not 0 < len(space) <= MAX_DIMENSIONS:
            raise ValueError(f"give from 1 to {MAX_DIMENSIONS} settings to search.")
        return space

    @model_validator(mode="after")
    def _has_an_end(self) -> "Sweep":
        if self.trials:
            return self
        points = size_of(tuple(each.dimension(name) for name, each in self.space.items()))
        if self.sampler not in ("auto", "grid") or points == math.inf:
            raise ValueError("'sweep.trials' is missing, and only a grid ends by itself. Add a line like 'trials: 32'.")
        if points > MAX_TRIALS:
            raise ValueError(f"this grid has over {MAX_TRIALS:,} points. Add a line like 'trials: 100' to try some.")
        return self
