"""Reads the dependencies of a pyproject.toml or a uv.lock."""

import re
import subprocess
import sys
from pathlib import Path
from typing import Any

from trainctl.spec.faults import quoted
from trainctl.spec.requirements import Requirements, Unusable, read_text

_PYPI = "https://pypi.org/simple"
_PYTHON_VERSION = re.compile(r"(?m)^(?:cpython[-@])?(3\.\d+(\.\d+)?)\s*$")


def add_pyproject(path: Path, requirements: Requirements) -> str:
    """Returns the versions of Python that the project allows."""
    document = _read_toml(path)
    project, tools = _table(document, "project"), _table(document, "tool")
    if _table(tools, "uv").get("sources"):
        raise Unusable(f"{path.name} has tool.uv.sources, which only uv reads. Run 'uv lock', and give 'uv.lock'.")
    listed = project.get("dependencies", [])
    if not isinstance(listed, list):
        raise Unusable(f'project.dependencies in {path.name} is no list. Write it like ["timm", "einops"].')
    has_backend = "build-system" in document or (path.parent / "setup.py").exists()
    if not (project or has_backend):
        raise Unusable(f"{path.name} has no [project] table, so it lists no dependencies. Give a requirements file.")
    requirements.add_text("\n".join(map(str, listed)), path.parent)
    # Installing the project also brings the dependencies that only its build backend knows, as with Poetry.
    is_package = _table(tools, "uv").get("package", _table(tools, "poetry").get("package-mode", has_backend))
    if is_package or "dependencies" in project.get("dynamic", ()):
        requirements.add_project(path.parent)
    elif "poetry" in tools and not listed:
        raise Unusable(f"only Poetry reads the dependencies in {path.name}. Give the file that 'poetry export' writes.")
    return str(project.get("requires-python", ""))


def add_uv_lock(path: Path, requirements: Requirements) -> str:
    """Adds what `uv sync` would install. Returns the versions of Python that the lock allows."""
    import uv

    lock = _read_toml(path)
    options = ["--frozen", "--offline", "--no-cache", "--no-hashes", "--no-header", "--no-annotate", "--color=never"]
    exported = subprocess.run([uv.find_uv_bin(), "export", *options], cwd=path.parent, capture_output=True, text=True)
    if exported.returncode:
        cause = next((line for line in exported.stderr.splitlines() if line.startswith("error")), "it failed")
        raise Unusable(f"uv cannot read {path.name} ({cause}). Run 'uv lock' in its folder.")
    packages = [package for package in lock.get("package", []) if _is_listed(package["name"], exported.stdout)]
    for registry in sorted({_table(package, "source").get("registry", _PYPI) for package in packages} - {_PYPI}):
        is_url = registry.startswith(("http://", "https://"))
        requirements.add_text(f"--extra-index-url {registry}" if is_url else f"-f {registry}", path.parent)
    for line in exported.stdout.splitlines():
        # The export's paths are relative to the lock.
        requirements.add_text(re.sub(r"^(-e )?(?=\.)", lambda start: f"{start[0]}{path.parent}/", line), path.parent)
    return str(lock.get("requires-python", ""))


def pinned_python(folder: Path) -> str:
    """Returns the version in the folder's .python-version, if there is one."""
    if not (path := folder / ".python-version").is_file():
        return ""
    return pinned[1] if (pinned := _PYTHON_VERSION.search(read_text(path, path.name))) else ""


def allows(versions: str, python: str) -> bool:
    """A version such as 3.11 stands for any of its releases."""
    from packaging.specifiers import InvalidSpecifier, SpecifierSet

    releases = [python] if python.count(".") == 2 else [f"{python}.{patch}" for patch in range(40)]
    try:
        return any(SpecifierSet(versions).filter(releases))
    except InvalidSpecifier:
        raise Unusable(f"requires-python is {quoted(versions)}, which is no range. Write it like '>=3.11'.") from None


def _is_listed(name: str, exported: str) -> bool:
    return f"\n{name}==" in f"\n{exported}"


def _table(parent: dict[str, Any], name: str) -> dict[str, Any]:
    return table if isinstance(table := parent.get(name), dict) else {}


def _read_toml(path: Path) -> dict[str, Any]:
    if sys.version_info >= (3, 11):
        import tomllib
    else:
        import tomli as tomllib

    try:
        return tomllib.loads(read_text(path, path.name))
    except tomllib.TOMLDecodeError as error:
        raise Unusable(f"{path.name} is not valid TOML: {error}. Correct it.") from None
