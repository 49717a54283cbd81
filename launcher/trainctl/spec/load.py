"""From files and command-line options to a spec and its workspace."""

import copy
import os
import re
import shlex
import typing
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from trainctl.records.environment import Dependencies
from trainctl.spec import document as documents
from trainctl.spec import incl
from trainctl.spec.check import check, section_at, type_at
from trainctl.spec.dependencies import read_dependencies
from trainctl.spec.document import CURLY_QUOTES, Blank, Document
from trainctl.spec.env_file import with_env_file
from trainctl.spec.faults import KeyPath, Problem, SourcePosition, SpecError, SpecFault, quoted
from trainctl.spec.foreign import foreign_format
from trainctl.spec.model import Spec
from trainctl.spec.python_values import document_of
from trainctl.spec.sweep import Range
from trainctl.spec.workspace import Workspace, find_workspace_file

_QUOTED_OR_COMMENT = re.compile(r"""\\.|'[^']*'|"(?:[^"\\]|\\.)*"|(?<!\S)#[^\n]*""", re.DOTALL)
_PASTED = re.compile(rf"(?<![^\s=(])[{CURLY_QUOTES}]|(?<!\S)[\u2013\u2014]-?(?=\w)|\u00a0")


@dataclass(frozen=True)
class Override:
    path: str
    """It is dotted, such as `resources.nodes`."""
    value: str
    option: str
    """Errors name this as the value's source."""

    @classmethod
    def parse(cls, assignment: str) -> "Override":
        path, equals, value = assignment.partition("=")
        if not equals or not path.strip():
            message = "expected key.path=value. Try '--set resources.nodes=2'."
            raise SpecError([SpecFault(SourcePosition(f"--set {quoted(assignment)}"), message)])
        return cls(path.strip(), value, f"--set {path}")


@dataclass(frozen=True)
class Loaded:
    """If there are faults, `spec` lacks the faulty fields and is fit only for finding more."""

    spec: Spec
    workspace: Workspace
    folder: Path
    document: Document
    dependencies: Dependencies = field(default_factory=Dependencies)
    is_stored: bool = False
    """Whether it is an earlier run's. Its code is then in the bucket, and not in `workdir`."""

    @property
    def workdir(self) -> Path:
        return (self.folder / Path(self.spec.workdir).expanduser()).resolve()

    def raise_faults(self, problems: Iterable[Problem]) -> None:
        for problem in problems:
            self.document.fault(problem.path, str(problem))
        if self.document.faults:
            raise SpecError(self.document.faults)


_SHORTHANDS = {"inputs": "url", "copy_outputs_to": "url", "container": "image"}


def load_spec(spec: Path | Mapping[str, Any], overrides: Sequence[Override], workspace_file: Path | None) -> Loaded:
    """The paths in a mapping are relative to the current folder."""
    if isinstance(spec, Path):
        path = spec / "spec.yaml" if spec.is_dir() else spec
        document, folder = documents.read(path), path.absolute().parent.resolve()
    else:
        document, folder = document_of(spec), Path.cwd()
    if kind := foreign_format(document.data):
        advice = f"Run 'trainctl convert {shlex.quote(document.source)}' to get a spec from it."
        raise SpecError([SpecFault(SourcePosition(document.source), f"this is {kind}, and no trainctl spec. {advice}")])
    incl.rewrite(document)
    loaded = _with_dependencies(_load(document, folder, overrides, workspace_file, folder))
    _warn_of_blanks(document)
    for name, source in loaded.spec.inputs.items():
        if source.scheme == "path" and not os.path.exists(folder / os.path.expanduser(source.url)):
            document.fault(
                ("inputs", name), f"inputs.{name}: there is no {quoted(source.url)}. Give a path relative to the spec."
            )
    return loaded


def load_stored(
    run_id: str,
    stored: dict[str, Any],
    dependencies: Dependencies,
    overrides: Sequence[Override],
    workspace_file: Path | None,
    launched_from: Path | None,
) -> Loaded:
    """Loads a run's spec as it was given. That needs none of the files that it was once read from.

    Its `env_file` is read again if it is still in the folder `launched_from`.
    """
    data, defaults = copy.deepcopy(stored), Spec(run="true").model_dump(mode="json")
    changed = {override.path for override in overrides}
    document = Document(run_id, _differences(data | {"workdir": "."}, defaults) | {"run": data["run"]})
    if "env_file" in changed:
        launched_from = Path.cwd()
    elif launched_from and not (launched_from / os.path.expanduser(data.get("env_file") or "")).is_file():
        launched_from = None
    loaded = replace(_load(document, Path.cwd(), overrides, workspace_file, launched_from), is_stored=True)
    changes_python = "boot_image.python" in changed
    if changed & {"boot_image", "boot_image.pip", "boot_image.conda"} or (changes_python and dependencies.conda):
        dependencies = _with_dependencies(loaded).dependencies
    else:
        if changes_python:
            dependencies = replace(dependencies, python=loaded.spec.boot_image.python or "")
        if loaded.spec.builds_environment:
            for problem in dependencies.problems:
                document.fault(("boot_image",), problem)
    # The next `resume` compares this folder with the code in the bucket.
    spec = loaded.spec.model_copy(update={"workdir": data.get("workdir", ".")})
    return replace(loaded, spec=spec, dependencies=dependencies)


def _with_dependencies(loaded: Loaded) -> Loaded:
    workdir = loaded.workdir if _is_folder(loaded) else loaded.folder
    return replace(loaded, dependencies=read_dependencies(loaded.spec, loaded.folder, workdir, loaded.document))


def _warn_of_blanks(document: Document) -> None:
    """Some launchers take such a variable from the caller's environment."""
    env = document.data.get("env")
    for name, value in env.items() if isinstance(env, dict) else ():
        if isinstance(value, Blank):
            arrives = f"arrives as the text '{value}'" if value else "has no value, so it arrives empty"
            document.warnings.append(f"env.{name} {arrives}. To pass on your own value, list it in 'secrets' instead.")


def _differences(data: dict[str, Any], defaults: dict[str, Any]) -> dict[str, Any]:
    changed = {name: value for name, value in data.items() if value != defaults.get(name)}
    sections = (name for name in changed if section_at(Spec, (name,)) and defaults[name])
    return changed | {name: _differences(changed[name], defaults[name]) for name in sections}


def _load(
    document: Document,
    folder: Path,
    overrides: Sequence[Override],
    workspace_file: Path | None,
    env_folder: Path | None,
) -> Loaded:
    """`env_file` is relative to `env_folder`, and is not read if that is None."""
    for override in overrides:
        _apply(override, document)
    spec = check(Spec, document, stand_ins={"run": "true"})
    try:
        workspace = load_workspace(workspace_file, folder)
    except SpecError as error:
        workspace = Workspace()
        document.faults += error.faults
    if spec.env_file and env_folder:
        spec = with_env_file(spec, env_folder / os.path.expanduser(spec.env_file), document)
    for name in ("python", "conda", "local") if spec.container else ():
        if getattr(spec.boot_image, name):
            message = "a container brings its own Python. Remove this, or remove 'container'."
            document.fault(("boot_image", name), f"boot_image.{name}: {message}")
    for name in spec.env.keys() & spec.secrets:
        document.fault(("env", name), f"env.{name}: this is also listed in 'secrets'. Remove it from 'env'.")
    for name in {*spec.env, *spec.secrets} & set(spec.sweep.space if spec.sweep else ()):
        other = "env" if name in spec.env else "secrets"
        document.fault(("sweep", "space", name), f"sweep.space.{name}: this is also in '{other}'. Remove it there.")
    resolved = {
        "name": spec.name or _text(folder.name) or "run",
        "env": {name: value for name, value in workspace.env.items() if name not in spec.secret_values} | spec.env,
        "labels": workspace.labels | spec.labels,
    }
    loaded = Loaded(spec.model_copy(update=resolved), workspace, folder, document)
    _check_commands(spec, document)
    if not _is_folder(loaded):
        document.fault(("workdir",), f"workdir: {quoted(spec.workdir)} is not a folder. Give one relative to the spec.")
    return loaded


def load_workspace(path: Path | None, near: Path | None = None) -> Workspace:
    path = path or find_workspace_file(*filter(None, [near, Path.cwd()]))
    if path is None:
        return Workspace()
    document = documents.read(path)
    workspace = check(Workspace, document)
    for name in workspace.clouds:
        settings = getattr(workspace, name)
        if settings.region in settings.failover_regions:
            message = f"{settings.region} is the workspace's own region. List only the others."
            document.fault((name, "failover_regions"), f"{name}.failover_regions: {message}")
        if name == "azure" and settings.subnet and settings.failover_regions:
            message = "a supplied subnet is in one region, and each needs its own network. Remove one of the two."
            document.fault((name, "failover_regions"), f"{name}.failover_regions: {message}")
        if not settings.public_ips and not settings.subnet:
            message = "nodes with no public address could not install packages. Add a 'subnet' that has NAT."
            document.fault((name, "public_ips"), f"{name}.public_ips: {message}")
    if document.faults:
        raise SpecError(document.faults)
    return workspace


def _text(file_name: str) -> str:
    return file_name.encode(errors="replace").decode().strip()


def _is_folder(loaded: Loaded) -> bool:
    try:
        return loaded.workdir.is_dir()
    except (OSError, RuntimeError):  # a link that loops, or `~nobody`
        return False


def _apply(override: Override, document: Document) -> None:
    path, place = _split(override.path), SourcePosition(override.option)
    kind, value = type_at(Spec, path), override.value
    is_collection = bool(section_at(Spec, path)) or typing.get_origin(kind) in (dict, tuple)
    document.places = {at: where for at, where in document.places.items() if at[: len(path)] != path}
    document.whole_lines.pop(path, None)
    parent = document.data
    for depth, name in enumerate(path[:-1], 1):
        if isinstance(parent.get(name), str) and parent[name] and (short := _SHORTHANDS.get(path[0])):
            parent[name] = {short: parent[name]}
        if not isinstance(parent.get(name), dict):
            parent[name], document.places[path[:depth]] = {}, place
        parent = parent[name]
    document.places[path] = place
    is_collection |= path == ("boot_image", "pip")
    is_collection &= path != ("resources", "gpus") or value.lstrip().startswith("[")
    is_collection &= not (section_at(Spec, path) and path[0] in _SHORTHANDS) or value.lstrip().startswith("{")
    parent[path[-1]] = _parse(override, document) if is_collection else value or Blank()


def _split(dotted: str) -> tuple[str, ...]:
    """The name of a label, or of a sweep's setting, may have dots."""
    parts = dotted.split(".")
    if parts[:2] == ["sweep", "space"] and len(parts) > 3:
        field = parts[-1:] if parts[-1] in Range.model_fields else []
        return ("sweep", "space", ".".join(parts[2 : len(parts) - len(field)]), *field)
    for length in range(1, len(parts)):
        path = tuple(parts[:length])
        if typing.get_origin(type_at(Spec, path)) is dict and not section_at(Spec, (*path, "")):
            return (*parts[:length], ".".join(parts[length:]))
    return tuple(parts[: documents.MAX_DEPTH])


def _parse(override: Override, document: Document) -> Any:
    scratch = Document(override.option)
    value = documents.parse(override.value, scratch, ())
    document.faults += scratch.faults
    return value


def _check_commands(spec: Spec, document: Document) -> None:
    for name, script in (("setup", spec.setup), ("run", spec.run), ("boot_image.run", spec.boot_image.run)):
        # What a word processor makes of quotes, dashes and spaces. Here-documents may hold any prose.
        code = _QUOTED_OR_COMMENT.sub(lambda match: "_" + "\n" * match[0].count("\n"), (script or "").split("<<")[0])
        if pasted := _PASTED.search(code):
            what = {"\u00a0": "a no-break space", "\u2013": "a long dash", "\u2014": "a long dash"}
            message = f"{name}: bash does not understand {what.get(pasted[0][0], 'curly quotes')}."
            place = _line_in(tuple(name.split(".")), code.count("\n", 0, pasted.start()), document)
            document.faults.append(
                SpecFault(place, f"{message} Type the plain character, or put it inside straight quotes.")
            )
    starters = {"torchrun": "torchrun", "mpi": "mpirun|mpiexec|horovodrun"}.get(spec.launcher)
    if starters and (twice := re.search(rf"(?m)^\s*({starters})\s", spec.run)):
        advice = (
            "Remove it, or begin" if spec.launcher == "torchrun" else f"Remove {twice[1]} and its options, to begin"
        )
        message = f"'launcher: {spec.launcher}' starts the processes itself. {advice} 'run' with the program."
        document.fault(("launcher",), message)
    if spec.launcher == "tensorflow" and (spec.resources.processes or 1) > 1:
        message = "TensorFlow takes one process on each node, which uses all of its GPUs. Remove this."
        document.fault(("resources", "processes"), f"resources.processes: {message}")


def _line_in(path: KeyPath, offset: int, document: Document) -> SourcePosition:
    first = document.whole_lines.get(path)
    return SourcePosition(document.source, first + offset) if first else document.place(path)
