"""A checked plan with its code, for `preview`, `export` and `up`."""

import dataclasses
import os
import re
from dataclasses import dataclass
from pathlib import Path
from typing import IO

from trainctl.clouds.base import Cloud
from trainctl.errors import UsageError
from trainctl.launch.check import check
from trainctl.launch.scripts import scripts_of
from trainctl.packaging import workdir
from trainctl.packaging.agent_zip import agent_digest
from trainctl.packaging.git import git_state
from trainctl.packaging.surprises import surprises
from trainctl.packaging.versions import version_files
from trainctl.plan.build import Plan
from trainctl.records.job import Git
from trainctl.spec.load import Loaded
from trainctl.spec.model import Spec
from trainctl.store import bundle
from trainctl.system.progress import Progress

MAX_IGNORED = 200
"""The job records this many of the entries that were not uploaded, to explain a failure with."""
_CACHE = re.compile(r"(__pycache__/|_cache/|\.egg-info/|\.pyc|\.DS_Store)$")


@dataclass(frozen=True)
class Prepared:
    plan: Plan
    cloud: Cloud
    folder: Path
    """The folder that the spec is in."""
    files: workdir.Selection
    git: Git | None = None


def prepare(
    loaded: Loaded, progress: Progress, archive: IO[bytes] | None = None, live_prices: bool = False
) -> Prepared:
    """The code is hashed while it is packed into `archive`, so the plan names exactly what will be sent."""
    plan, cloud = check(loaded, progress, live_prices=live_prices)
    files = select_code(plan.spec, loaded.folder)
    for warning in (*files.warnings, *surprises(files)):
        progress.warn(warning)
    for script in scripts_of(plan.spec):
        if entry := files.ignored_entry(script):
            progress.warn(f"'run' starts {script}, {_not_uploaded(entry)}")
    assert plan.environment
    if not plan.environment.is_set_aside:
        for path in plan.environment.dependencies.paths:
            if entry := files.ignored_entry(path) or _only_ignored_in(path, files):
                raise UsageError(f"The requirements need {path}, {_not_uploaded(entry)}")
    environment = dataclasses.replace(plan.environment, ignored=_likely_to_be_missed(files.ignored))
    plan = dataclasses.replace(plan, code=pack_code(files, archive), agent=agent_digest(), environment=environment)
    return Prepared(plan, cloud, loaded.folder, files, git_state(files.root) if archive else None)


def select_code(spec: Spec, folder: Path) -> workdir.Selection:
    """Leaves out the inputs, which are uploaded apart, and `env_file`."""
    without = {
        str((folder / os.path.expanduser(one.url)).resolve()) for one in spec.inputs.values() if one.scheme == "path"
    }
    if spec.env_file:
        path = folder / os.path.expanduser(spec.env_file)
        without |= {str(path.resolve()), str(path.parent.resolve() / path.name)}  # it may be a link
    return workdir.select((folder / os.path.expanduser(spec.workdir)).resolve(), without)


def pack_code(files: workdir.Selection, archive: IO[bytes] | None) -> str:
    try:
        return bundle.pack(files.root, files.sizes, archive, version_files(files))
    except OSError as error:
        raise workdir.unreadable(error) from None


def _not_uploaded(entry: str) -> str:
    return f"which is not uploaded, because an ignore rule names '{entry}'. Add the line '!{entry}' to .trainctlignore."


def _only_ignored_in(folder: str, files: workdir.Selection) -> str | None:
    """Returns an ignored entry of a folder from which nothing is uploaded, as happens with the rule `*.whl`."""
    if any(name.startswith(f"{folder}/") for name in files.sizes):
        return None
    return next((entry for entry in files.ignored if entry.startswith(f"{folder}/")), None)


def _likely_to_be_missed(ignored: list[str]) -> tuple[str, ...]:
    entries = (entry for entry in ignored if not _CACHE.search(entry))
    return tuple(sorted(entries, key=lambda entry: (entry.count("/", 0, -1), entry))[:MAX_IGNORED])
