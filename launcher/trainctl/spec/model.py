"""The spec's fields. Their docstrings become the descriptions in the JSON Schema."""

import math
import re
from typing import Annotated, Literal, NamedTuple, get_args

from pydantic import AfterValidator, Field, PlainSerializer, PlainValidator, PrivateAttr, WithJsonSchema

from trainctl.records.hardware import Purchase
from trainctl.spec.faults import quoted
from trainctl.spec.fields import (
    ONE_OR_MANY,
    Dollars,
    Duration,
    Flag,
    Gigabytes,
    InnerPath,
    Labels,
    Section,
    Text,
    VariableName,
    Variables,
    Version,
    at_least,
    between,
    matching,
    one_of,
    scalar,
    text,
)
from trainctl.spec.locations import ContainerField, DestinationField, InputField, InputName
from trainctl.spec.sweep import Sweep
from trainctl.spec.workspace import CLOUDS, DEFAULT_CLOUD, REMOTE_CLOUDS

MAX_NODES = 256


class Gpus(NamedTuple):
    type: str
    number: int

    def __str__(self) -> str:
        return f"{self.type}:{self.number}"


def parse_gpus(value: object) -> Gpus | None:
    typed = text(value).strip().lower()
    if typed in ("none", "0"):
        return None
    if re.fullmatch(r"\d+", typed):
        raise ValueError(f"{quoted(typed)} names no type of GPU. Try 't4:{typed[:2]}'.")
    match = re.fullmatch(r"([a-z][a-z0-9_ -]{0,40}?)(?: ?: ?([1-9]\d{0,2}))?", typed)
    if not match:
        raise ValueError(f"{quoted(value)} is not TYPE or TYPE:COUNT. Try 't4' or 'a100:8'.")
    return Gpus(re.sub(r"[ _]+", "-", match[1]), int(match[2] or 1))


def _alternatives(value: object) -> tuple[Gpus, ...]:
    if not isinstance(value, list | tuple):
        return (gpus,) if (gpus := parse_gpus(value)) else ()
    listed = tuple(dict.fromkeys(gpus for gpus in map(parse_gpus, value) if gpus))
    if len({gpus.number for gpus in listed}) > 1 or not all(map(parse_gpus, value)):
        raise ValueError(
            "alternatives must have the same count, so that the job keeps its ranks. Try '[h100:8, a100:8]'."
        )
    return listed


def _as_typed(alternatives: tuple[Gpus, ...]) -> list[str] | str | None:
    if len(alternatives) > 1:
        return list(map(str, alternatives))
    return str(alternatives[0]) if alternatives else None


def _script(typed: str) -> str:
    if not typed.strip():
        raise ValueError("this is empty. Give a command, like 'python train.py'.")
    return re.sub(r"\r\n?", "\n", typed)


def _no_url(typed: str) -> str:
    if "://" in typed:
        raise ValueError("a hook's URL is a secret. Export it as a variable, and give that name, like SLACK_WEBHOOK.")
    return typed


def _not_the_workdir(path: str) -> str:
    if path == ".":
        raise ValueError("the whole workdir would bring back old code too. Name the script's folder, like 'out'.")
    return path


def _metric_pattern(typed: str) -> str:
    example = r"'step (?P<step>\d+) loss (?P<loss>\S+)', in single quotes"
    try:
        names = re.compile(typed).groupindex.keys()
    except (re.error, OverflowError, RecursionError) as error:
        raise ValueError(f"this is no regular expression of Python's: {error}. Try {example}.") from None
    if not names - {"step"}:
        raise ValueError(f"this names no metric. Give each one a named group, as in {example}.")
    return typed


def _pip(value: object) -> tuple[str, ...] | str:
    return tuple(text(item).strip() for item in value) if isinstance(value, list | tuple) else text(value).strip()


def _python_version(typed: str) -> str:
    version = re.fullmatch(r"3\.(\d{1,2})(\.\d{1,2})?", typed.strip())
    if not version or int(version[1]) < 8:
        raise ValueError(f'{quoted(typed)} is not a version of Python from 3.8 on. Give one in quotes, like "3.10".')
    return version[0]


AptPackage = Annotated[str, matching(r"[a-z0-9][a-z0-9+.:-]*(=[\w.+:~*-]+)?", "one package's name", "ffmpeg")]
HookName = Annotated[VariableName, scalar(_no_url)]
Launcher = Literal["shell", "torchrun", "mpi", "tensorflow", "mxnet"]
MetricPattern = Annotated[str, scalar(_metric_pattern)]
PythonVersion = Annotated[str, scalar(_python_version), WithJsonSchema({"type": ["string", "number"]})]
Script = Annotated[str, scalar(_script)]
Zone = Annotated[str, matching(r"[a-z][a-z0-9-]{0,40}|\d", "a zone", "us-central1-a")]


class Resources(Section):
    nodes: Annotated[int, between(1, MAX_NODES)] = 1
    """How many machines train together."""
    gpus: Annotated[
        tuple[Gpus, ...],
        PlainValidator(_alternatives),
        PlainSerializer(_as_typed),
        WithJsonSchema({"type": ["string", "array", "null"], "items": {"type": "string"}}),
    ] = Field(default=(), json_schema_extra={"default": None})
    """TYPE or TYPE:COUNT for each node, such as t4:4. A list gives alternatives, in order of preference."""
    cpus: Annotated[int, at_least(1, 4096), WithJsonSchema({"type": ["integer", "string"]})] | None = None
    """At least this many vCPUs on each node."""
    memory: Gigabytes | None = None
    """At least this much memory on each node."""
    machine: Text | None = None
    """The machine type. The default is the cheapest that fits."""
    processes: Annotated[int, between(1, 1024)] | None = None
    """Processes on each node. The default is one for each GPU, or else 1."""
    disk: Gigabytes = Field(default=100, json_schema_extra={"default": "100GB"})
    """Space free for the job. It is on local NVMe where the machine has that much, and otherwise on the boot disk."""
    disk_type: Text | None = None
    """The cloud's name for a kind of disk, or local-ssd for local NVMe. The default suits the machine."""
    spot: Flag = False
    """Use cheaper machines that the cloud may take back."""
    reservation: Text | None = None
    """Use this reservation of GCP's, or this capacity reservation group of Azure's."""
    reservation_bound: Flag | None = None
    """Whether it needs GCP's reservation-bound model. A launch looks that up, and an export cannot."""
    flex_start: Flag = False
    """Queue with GCP until it can give all the nodes together, for limits.time."""
    fabric: Annotated[Literal["auto", "none"], one_of("auto", "none")] = "auto"
    """auto connects the GPUs of two or more nodes by the fastest network that the machine has."""
    placement: Annotated[Literal["auto", "compact", "none"], one_of("auto", "compact", "none")] = "auto"
    """auto puts two or more nodes close together where the machine allows it."""

    @property
    def gpu(self) -> Gpus | None:
        """The first choice."""
        return self.gpus[0] if self.gpus else None

    @property
    def purchase(self) -> Purchase:
        if self.spot:
            return Purchase.SPOT
        if self.reservation:
            return Purchase.RESERVATION
        return Purchase.FLEX_START if self.flex_start else Purchase.ON_DEMAND

    def alternatives(self) -> list["Resources"]:
        return [self.model_copy(update={"gpus": (gpus,)}) for gpus in self.gpus] or [self]


class BootImage(Section):
    """Baked once for each distinct recipe, and then reused."""

    base: Text | None = None
    """An Ubuntu image family or an exact image. The default fits the GPU."""
    driver: Annotated[int, between(525, 999)] | None = None
    """The branch of NVIDIA's driver. It is installed unless the base has it. The default is what the GPU needs."""
    apt: Annotated[tuple[AptPackage, ...], ONE_OR_MANY] = ()
    """Ubuntu packages."""
    python: PythonVersion | None = None
    """The job's Python, such as 3.11. The default is the project's, or else the base image's."""
    conda: Text | None = None
    """The path of conda's environment.yml."""
    pip: Annotated[
        tuple[str, ...] | str,
        PlainValidator(_pip),
        PlainSerializer(lambda pip: pip if isinstance(pip, str) else list(pip)),
        WithJsonSchema({"type": ["array", "string"], "items": {"type": "string"}}),
    ] = ()
    """A list of requirements, or the path of a requirements file, a pyproject.toml or a uv.lock."""
    run: Script | None = None
    """Shell commands, run last, as root."""
    bake: Flag = True
    """With false, each node runs the same recipe at its first boot."""
    local: Flag = False
    """With true, a run on local builds and caches the same Python environment, and does not use the caller's."""


class Checkpoints(Section):
    keep: Annotated[int, between(1, 1000)] = 3
    """How many restore points stay in the bucket. If it is set, series like checkpoint-500 are pruned to it too."""
    paths: Annotated[tuple[Annotated[InnerPath, AfterValidator(_not_the_workdir)], ...], ONE_OR_MANY] = ()
    """Folders in the workdir that are treated like $TRAINCTL_CHECKPOINT_DIR."""
    auto: Flag | None = None
    """Save the Hugging Face Trainer and Lightning at a notice, and resume them. It is on where VMs can be lost."""

    @property
    def prunes(self) -> bool:
        return "keep" in self.model_fields_set


class Failover(Section):
    """How a run chooses among its placements: the zones and machines that it may use."""

    max_price: Dollars | None = None
    """US dollars for one node and hour. The default is twice the machine's cheapest placement."""
    finish_by: Duration | None = None
    """From launch. The run moves to on-demand machines when spot can no longer finish by then."""
    training_time: Duration | None = None
    """How long the job needs undisturbed. `finish_by` requires it."""


class Limits(Section):
    time: Duration = Field(default=24 * 3600, json_schema_extra={"default": "24h"})
    """Wall clock from launch, or from when flex-start VMs come. With `finish_by`, the default is a tenth more."""
    cost: Dollars | None = None
    """US dollars, estimated from list prices."""
    retries: Annotated[int, between(0, 100)] = 0
    """Restarts after the command fails. Losing a node spends none."""
    capacity_wait: Duration = Field(default=30 * 60, json_schema_extra={"default": "30m"})
    """How long a run may be short of VMs. Unless it is set, it waits until `time`, or a week for flex-start."""
    idle_gpu: Duration | None = None
    """Stop when no GPU has been over 5% use for this long. The default only warns."""
    stall: Duration | None = None
    """End an attempt that has made no progress for this long, which spends a retry. The default only warns."""


class Spec(Section):
    """An experiment for trainctl to run. Paths are relative to the spec's folder."""

    version: Version = 1
    """The version of this format."""
    name: Text | None = None
    """Any text. The default is the name of the spec's folder."""
    cloud: Annotated[str, one_of(*CLOUDS), WithJsonSchema({"enum": list(CLOUDS), "type": "string"})] = DEFAULT_CLOUD
    """Where to run."""
    zones: Annotated[tuple[Zone, ...], ONE_OR_MANY] = ()
    """Where the run may be, in order. The default is every zone of the workspace's regions that has the machine."""
    resources: Resources = Field(default_factory=Resources)
    failover: Failover = Field(default_factory=Failover)
    boot_image: BootImage = Field(default_factory=BootImage)
    container: ContainerField | None = None
    """`setup` and `run` go inside it."""
    workdir: Text = "."
    """Uploaded, less .git and what .gitignore and .trainctlignore exclude."""
    setup: Script | None = None
    """Shell commands, run once on each node."""
    run: Script = Field(examples=["python train.py"])
    """Shell commands, run on each node."""
    launcher: Annotated[Launcher, one_of(*get_args(Launcher))] = "shell"
    """With any but shell, `run` is what each process executes."""
    env: Variables = Field(default_factory=dict)
    """Variables for `setup` and `run`. Values arrive exactly as typed."""
    secrets: Annotated[tuple[VariableName, ...], ONE_OR_MANY] = ()
    """Names of variables whose values come from the caller's environment, and are masked in the logs."""
    env_file: Text | None = None
    """A file of NAME=value lines. Its values are treated as secrets, and the file is not uploaded."""
    inputs: dict[InputName, InputField] = Field(default_factory=dict)
    """Each is copied to every node or mounted there, at $TRAINCTL_INPUT_DIR/<its name>."""
    outputs: Annotated[tuple[InnerPath, ...], ONE_OR_MANY] = ()
    """Paths in the workdir to keep, beside what is in $TRAINCTL_OUTPUT_DIR."""
    copy_outputs_to: DestinationField | None = None
    """Gets the outputs too, while the job runs."""
    checkpoints: Checkpoints = Field(default_factory=Checkpoints)
    metrics: Annotated[tuple[MetricPattern, ...], ONE_OR_MANY] = ()
    """Regular expressions for lines of the log. Each named group is a metric, and one named `step` is the step."""
    limits: Limits = Field(default_factory=Limits)
    keep_nodes: Duration | None = None
    """The nodes stay this long after the command ends, for `trainctl ssh` and `trainctl up --on`."""
    labels: Labels = Field(default_factory=dict)
    """Put on the run and on its cloud resources."""
    notify: Annotated[tuple[HookName, ...], ONE_OR_MANY] = ()
    """Names of variables in the caller's environment that hold Apprise URLs."""
    sweep: Sweep | None = None

    _secret_values: dict[str, str] = PrivateAttr(default_factory=dict)

    @property
    def secret_values(self) -> dict[str, str]:
        """The values from `env_file`. They are no field, so that no dump or record of the spec has them."""
        return self._secret_values

    def with_secret_values(self, values: dict[str, str]) -> "Spec":
        spec = self.model_copy()
        spec._secret_values = values
        return spec

    @property
    def builds_environment(self) -> bool:
        """Says whether the job gets the packages of `boot_image`, and not the caller's own."""
        return self.cloud in REMOTE_CLOUDS or self.boot_image.local

    @property
    def time_limit(self) -> float:
        finish_by = self.failover.finish_by
        if finish_by and "time" not in self.limits.model_fields_set:
            return math.ceil(finish_by + max(finish_by / 10, 600))
        return self.limits.time

    @property
    def explicit_limits(self) -> tuple[str, ...]:
        """These mean something else when they are unset, and a stored spec has a value for every field."""
        return tuple(f"limits.{name}" for name in ("time", "capacity_wait") if name in self.limits.model_fields_set)

    @property
    def private_variables(self) -> tuple[str, ...]:
        """The variables whose values go to the secret store."""
        locations = [*self.inputs.values(), *filter(None, [self.copy_outputs_to])]
        logins = [name for location in locations for name in location.secrets]
        password = filter(None, [self.container and self.container.password])
        return tuple(dict.fromkeys(map(str, (*self.secrets, *self.notify, *logins, *password))))
