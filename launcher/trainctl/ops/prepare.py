"""From a loaded spec to a plan. `validate`, `preview` and `up` share these steps, and none contacts a cloud."""

import dataclasses
import os
from dataclasses import dataclass
from pathlib import Path
from typing import IO

from trainctl.clouds import CLOUDS
from trainctl.clouds.base import Cloud
from trainctl.ops import workdir
from trainctl.ops.agent_zip import agent_digest
from trainctl.ops.git import git_state
from trainctl.plan.build import Plan
from trainctl.plan.recipe import recipe_for
from trainctl.progress import Progress
from trainctl.records.job import Git
from trainctl.spec.faults import Problem
from trainctl.spec.load import Loaded
from trainctl.store import bundle


@dataclass(frozen=True)
class Prepared:
    plan: Plan
    cloud: Cloud
    folder: Path
    """The spec's."""
    files: workdir.Selection
    git: Git | None = None


def check(loaded: Loaded, progress: Progress, like: Cloud | None = None) -> tuple[Plan, Cloud]:
    """Raises every fault of the spec at once. On the same cloud as `like`, the account is that one's."""
    problems: list[Problem] = []
    account = like.account if like and like.name == loaded.spec.cloud else None
    cloud = CLOUDS[loaded.spec.cloud](loaded.workspace, account)
    machine = cloud.machine(loaded.spec, problems)
    plan = None
    if machine:
        recipe = recipe_for(loaded.spec, loaded.requirements, machine, problems)
        plan = Plan(loaded.spec, loaded.workspace, machine, recipe, loaded.requirements)
        problems += plan.problems() + cloud.problems(plan)
    loaded.raise_faults(problems)
    assert plan
    for note in plan.machine.notes:
        progress.note(note)
    for warning in plan.warnings():
        progress.warn(warning)
    return plan, cloud


def prepare(loaded: Loaded, progress: Progress, archive: IO[bytes] | None = None) -> Prepared:
    """The code is hashed while it is packed into `archive`, so the plan names exactly what will be sent."""
    plan, cloud = check(loaded, progress)
    staged = (loaded.folder / os.path.expanduser(one.url) for one in plan.spec.inputs.values() if one.scheme == "path")
    files = workdir.select(loaded.workdir, without={str(path.resolve()) for path in staged})
    for warning in files.warnings:
        progress.warn(warning)
    try:
        code = bundle.pack(files.root, files.sizes, archive)
    except OSError as error:
        raise workdir.unreadable(error) from None
    git = git_state(files.root) if archive else None
    return Prepared(dataclasses.replace(plan, code=code, agent=agent_digest()), cloud, loaded.folder, files, git)
