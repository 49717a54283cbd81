"""From a loaded spec to a plan. `validate`, `preview` and `up` share these steps, and none contacts a cloud."""

import dataclasses
from dataclasses import dataclass
from pathlib import Path
from typing import IO, Any

from trainctl.clouds import CLOUDS
from trainctl.clouds.base import Blueprint, Cloud
from trainctl.ops import workdir
from trainctl.ops.agent_zip import agent_digest
from trainctl.plan import policy
from trainctl.plan.bind import SUFFIX_LENGTH, Launch, bind, run_id
from trainctl.plan.build import Plan
from trainctl.progress import Progress
from trainctl.spec.faults import Problem
from trainctl.spec.load import Loaded
from trainctl.store import bundle

PLACEHOLDER_TIME = 4102444800  # 2100-01-01


@dataclass(frozen=True)
class Prepared:
    plan: Plan
    cloud: Cloud
    folder: Path
    """The spec's."""
    files: workdir.Selection


def check(loaded: Loaded, progress: Progress) -> tuple[Plan, Cloud]:
    """Raises every fault of the spec at once."""
    problems: list[Problem] = []
    cloud = CLOUDS[loaded.spec.cloud](loaded.workspace)
    machine = cloud.machine(loaded.spec, problems)
    plan = machine and Plan(loaded.spec, loaded.workspace, machine)
    loaded.raise_faults(problems + (plan.problems() if plan else []))
    assert plan
    for note in plan.machine.notes:
        progress.note(note)
    for warning in plan.warnings():
        progress.warn(warning)
    return plan, cloud


def prepare(loaded: Loaded, progress: Progress, archive: IO[bytes] | None = None) -> Prepared:
    """The code is hashed while it is packed into `archive`, so the plan names exactly what will be sent."""
    plan, cloud = check(loaded, progress)
    files = workdir.select(loaded.workdir)
    for warning in files.warnings:
        progress.warn(warning)
    try:
        code = bundle.pack(files.root, files.sizes, archive)
    except OSError as error:
        raise workdir.unreadable(error) from None
    return Prepared(dataclasses.replace(plan, code=code, agent=agent_digest()), cloud, loaded.folder, files)


@dataclass(frozen=True)
class Preview:
    prepared: Prepared
    blueprint: Blueprint
    violations: list[str]

    def as_json(self) -> dict[str, Any]:
        plan = self.prepared.plan
        return {
            "name": plan.name,
            "cloud": plan.spec.cloud,
            "spec": plan.resolved_spec(),
            **blueprint_json(self.blueprint),
            "violations": self.violations,
            "plan_hash": plan.hash,
            "cost": {"hourly_usd": plan.hourly_usd, "max_usd": plan.max_usd, "prices": plan.machine.price_note},
        }


def blueprint_json(blueprint: Blueprint) -> dict[str, Any]:
    stacks = blueprint.stacks.items()
    return {
        "resources": [
            {"stack": stack, **dataclasses.asdict(found)} for stack, resources in stacks for found in resources
        ],
        "grants": [dataclasses.asdict(grant) for grant in blueprint.grants],
        "notes": blueprint.notes,
    }


def preview(prepared: Prepared) -> Preview:
    plan, cloud = prepared.plan, prepared.cloud
    placeholder = Launch(
        id=run_id(plan.name, "0" * SUFFIX_LENGTH),
        owner="you",
        now=PLACEHOLDER_TIME,
        zones=(),
        self_delete=cloud.self_delete,
        timings=cloud.timings,
    )
    return Preview(prepared, cloud.blueprint(plan, bind(plan, placeholder)), policy.violations(plan))
