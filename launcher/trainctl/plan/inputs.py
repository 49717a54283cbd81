"""The faults of a spec's inputs taken together, and how long they take to copy."""

from collections.abc import Iterator, Mapping
from itertools import permutations
from pathlib import PurePosixPath

from trainctl.plan.build import Plan
from trainctl.spec.faults import Problem
from trainctl.spec.model import Spec
from trainctl.spec.units import format_bytes, format_duration

SLOW_COPY = 300
"""A copy that takes this many seconds is worth a note."""


def problems(spec: Spec) -> Iterator[Problem]:
    paths = {name: PurePosixPath(source.path) for name, source in spec.inputs.items() if source.path}
    for name, other in permutations(paths, 2):
        if paths[other] in paths[name].parents or (paths[name] == paths[other] and name > other):
            yield Problem(f"inputs.{name}.path", f"inputs.{name}.path: the input '{other}' is there. Choose another.")
    for name, path in paths.items():
        if any(path.is_relative_to(kept) or kept.is_relative_to(path) for kept in _kept_folders(spec)):
            message = "this overlaps 'outputs' or 'checkpoints.paths', which are uploaded. Choose another."
            yield Problem(f"inputs.{name}.path", f"inputs.{name}.path: {message}")


def _kept_folders(spec: Spec) -> list[PurePosixPath]:
    return [PurePosixPath(path) for path in (*spec.outputs, *spec.checkpoints.paths) if path != "."]


def copy_note(plan: Plan, sizes: Mapping[str, int]) -> str | None:
    """`sizes` has the inputs that have been measured. A large folder is measured only in part."""
    copied = {name: one for name, one in plan.spec.inputs.items() if not one.mount and one.scheme != "nfs"}
    unmeasured = [name for name, one in copied.items() if name not in sizes and one.scheme in ("gs", "az", "s3")]
    total = plan.spec.resources.disk * 2**30 if unmeasured else sum(sizes.get(name, 0) for name in copied)
    rate = plan.machine.copy_mb_per_s
    if not rate or (seconds := total / 1e6 / rate) < SLOW_COPY:
        return None
    if unmeasured and "disk" not in plan.spec.resources.model_fields_set:  # the default says nothing of the inputs
        return None
    duration = format_duration(60 * round(seconds / 60))
    if unmeasured:
        text = f"If the inputs fill resources.disk, copying them takes about {duration} ('--live' measures them)."
    else:
        text = f"The inputs hold at least {format_bytes(total)}, and copying that takes about {duration}."
    largest = unmeasured[0] if unmeasured else max(copied, key=lambda name: sizes.get(name, 0))
    advice = "give it" if copied[largest].scheme in ("gs", "az") else "put it in a gs:// or az:// bucket, and give it"
    text += " Every node and every replacement does so before it trains."
    return f"{text} To read '{largest}' in place, {advice} 'mount: true'."
