"""The rules of reservations, flex-start and kept nodes that hold on every cloud."""

import math
from collections.abc import Iterator

from trainctl.plan.build import Plan
from trainctl.records.hardware import FlexStart
from trainctl.records.timings import Timings
from trainctl.spec.faults import Problem
from trainctl.spec.model import Spec
from trainctl.spec.units import format_duration

WEEK = 7 * 24 * 3600
"""This is the longest time for which flex-start gives VMs. A run queues as long, unless its spec says otherwise."""


def problems(spec: Spec) -> Iterator[Problem]:
    wanted = spec.resources

    def problem(field: str, message: str) -> Problem:
        return Problem(field, f"{field}: {message}")

    ways = [name for name in ("spot", "reservation", "flex_start") if getattr(wanted, name)]
    if len(ways) > 1:
        yield problem(f"resources.{ways[-1]}", f"no cloud combines this with '{ways[0]}'. Keep one of them.")
    if wanted.reservation_bound is not None and not wanted.reservation:
        yield problem("resources.reservation_bound", "this describes a reservation. Add 'reservation: NAME'.")
    if (wanted.reservation or wanted.flex_start) and len(wanted.gpus) > 1:
        yield problem("resources.gpus", f"'{ways[-1]}' is for one kind of machine. Name one GPU.")
    if wanted.reservation and wanted.placement == "compact":
        yield problem("resources.placement", "reserved VMs stand where their reservation is. Use 'placement: auto'.")
    if wanted.flex_start and spec.time_limit > WEEK:
        yield problem("limits.time", "flex-start gives VMs for at most 7d. Ask for that, and resume the run after it.")
    if spec.keep_nodes and spec.sweep:
        yield problem("keep_nodes", "this is for one run. A sweep's nodes stay for as long as a trial is left.")
    if wanted.flex_start and spec.sweep:
        message = "this is for one run, since a sweep's lanes would each come and go at their own time. Use spot."
        yield problem("resources.flex_start", message)


def warnings(spec: Spec) -> Iterator[str]:
    if spec.keep_nodes and spec.keep_nodes >= spec.time_limit:
        yield (
            f"keep_nodes: kept nodes count toward the time limit, so they go {format_duration(spec.time_limit)} after "
            "the launch. Raise limits.time to keep them for longer."
        )


def flex_start_of(plan: Plan, timings: Timings) -> FlexStart | None:
    """The VMs outlast the run's time limit by its last save. At the longest time, the save is taken out of it."""
    spec = plan.spec
    if not (spec.resources.flex_start and plan.recipe):
        return None
    wait = spec.limits.capacity_wait if "limits.capacity_wait" in spec.explicit_limits else WEEK
    return FlexStart(wait, min(WEEK, math.ceil(plan.limit[0] + timings.last_save)))
