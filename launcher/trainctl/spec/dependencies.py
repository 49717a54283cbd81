"""From `boot_image.python`, `.pip` and `.conda` to the packages that the job gets."""

import os
from pathlib import Path

from trainctl.records.environment import Dependencies
from trainctl.spec import projects
from trainctl.spec.conda import add_conda
from trainctl.spec.document import Document
from trainctl.spec.faults import SpecError, quoted
from trainctl.spec.model import Spec
from trainctl.spec.requirements import HoldsCredentials, Requirements, Unusable, as_text

MAX_PROBLEMS = 3


def read_dependencies(spec: Spec, folder: Path, workdir: Path, document: Document) -> Dependencies:
    """Adds any faults to the document."""
    wanted = spec.boot_image
    requirements = Requirements(folder, workdir, {*spec.env, *spec.secrets})
    python, conda, field = wanted.python or "", "", "conda"
    try:
        if wanted.conda:
            conda = add_conda(_path(folder, wanted.conda), python, requirements)
        problems = _taken_problems(requirements, field)
        field = "pip"
        if isinstance(wanted.pip, str):
            python = _add_file(wanted.pip, python, requirements)
        else:
            requirements.add_text("\n".join(wanted.pip), folder)
    except Unusable as error:
        document.fault(("boot_image", field), f"boot_image.{field}: {error}")
        return Dependencies()
    except SpecError as error:
        document.faults += error.faults
        return Dependencies()
    for_image, on_node = requirements.divided()
    if spec.container and on_node:
        requirements.problems.append("a container gets none of these packages. Install them in 'setup'.")
    problems |= _taken_problems(requirements, field)
    for message, field in problems.items():
        if spec.builds_environment:
            document.fault(("boot_image", field), message)
        else:
            document.warnings.append(f"A cloud would refuse this. {message}")
    return Dependencies(
        python="" if conda else python,
        conda=conda,
        requirements=for_image,
        constraints=as_text(requirements.constraints),
        is_locked=isinstance(wanted.pip, str) and Path(wanted.pip).name == "uv.lock",
        on_node=on_node,
        paths=tuple(dict.fromkeys(requirements.paths)),
        problems=tuple(problems),
    )


def _path(folder: Path, typed: str) -> Path:
    return Path(os.path.normpath(folder / os.path.expanduser(typed)))


def _add_file(name: str, python: str, requirements: Requirements) -> str:
    """Returns the Python to use. A project may choose one if the spec does not."""
    path = _path(requirements.folder, name)
    if not os.path.exists(path):
        raise Unusable(f"cannot read {quoted(name)}: there is none. Give a file, or a list like '[timm, einops]'.")
    if path.suffix in (".yml", ".yaml"):
        requirements.problems.append(f"{quoted(name)} is a file of conda's. Give it as boot_image.conda.")
        return python
    if path.name not in ("pyproject.toml", "uv.lock"):
        requirements.add_file(path, name)
        return python
    add = projects.add_uv_lock if path.name == "uv.lock" else projects.add_pyproject
    try:
        allowed = add(path, requirements)
    except HoldsCredentials:
        raise
    except Unusable as problem:
        requirements.problems.append(str(problem))
        return python
    python = python or projects.pinned_python(path.parent)
    if python and not projects.allows(allowed, python):
        requirements.problems.append(f"{name} needs Python {allowed}, not {python}. Set boot_image.python to fit.")
    return python or allowed.replace(" ", "")


def _taken_problems(requirements: Requirements, field: str) -> dict[str, str]:
    """Maps each message to the field that it is about."""
    problems = {f"boot_image.{field}: {problem}": field for problem in requirements.problems[:MAX_PROBLEMS]}
    requirements.problems.clear()
    return problems
