"""Reads conda's environment.yml."""

import re
from pathlib import Path

import yaml

from trainctl.spec import document as documents
from trainctl.spec.faults import SpecError, quoted
from trainctl.spec.requirements import Requirements, Unusable, read_text, refuse_credentials

_PYTHON = re.compile(r"(?:[\w-]+::)?python(?![\w.-])[\s=]*(.*)")


def add_conda(path: Path, python: str, requirements: Requirements) -> str:
    """Adds the file's pip section to the requirements, and returns the text of a file with the rest.

    That has no `name` or `prefix`, which say where the environment was on its author's machine.
    """
    document = documents.Document(path.name)
    fields = documents.parse(read_text(path, path.name), document, ())
    if document.faults:
        raise SpecError(document.faults)
    if not isinstance(fields, dict) or not isinstance(fields.get("dependencies"), list):
        raise Unusable(
            f"{path.name} has no list of 'dependencies'. Give a file like that of 'conda env export', "
            "or give pip's requirements as boot_image.pip."
        )
    packages = []
    for entry in fields["dependencies"]:
        if isinstance(entry, str):
            packages.append(entry)
        elif isinstance(entry, dict) and entry.keys() == {"pip"}:
            requirements.add_text("\n".join(_texts(entry["pip"])), path.parent)
        else:
            raise Unusable(f"a dependency in {path.name} is neither a package nor 'pip:'. Check its indentation.")
    channels = _texts(fields.get("channels"))
    for line in (*channels, *packages):
        refuse_credentials(line)
    if not set(channels) - {"nodefaults"}:
        channels = ["conda-forge"]
    kept = {"channels": channels, "dependencies": _with_python(list(filter(None, packages)), python, path.name)}
    variables = fields.get("variables")
    if not isinstance(variables, dict):
        return yaml.safe_dump(kept)
    for value in variables.values():
        refuse_credentials(str(value))
    return yaml.safe_dump({**kept, "variables": {name: str(value) for name, value in variables.items()}})


def _texts(value: object) -> list[str]:
    return [str(item) for item in (value if isinstance(value, list) else [value]) if item]


def _with_python(packages: list[str], python: str, name: str) -> list[str]:
    """The job needs Python, and `setup` may use pip."""
    versions = [named[1] for named in map(_PYTHON.match, packages) if named]
    for version in versions:
        if python and version[:1].isdigit() and re.findall(r"\d+", version)[:2] != python.split(".")[:2]:
            raise Unusable(f"{name} has Python {quoted(version)}, and boot_image.python is {python}. Remove one.")
    if python or not versions:
        packages = [*packages, f"python={python}" if python else "python"]
    if not any(re.match(r"pip(?![\w.-])", package) for package in packages):
        packages = [*packages, "pip"]
    return packages
