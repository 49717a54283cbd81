"""Reads requirements in pip's format, and divides them between the image and the nodes.

The VM that bakes an image has neither the workdir nor the job's secrets, so lines that need them are left to the nodes.
"""

import os
import re
import shlex
from collections.abc import Collection, Iterable
from dataclasses import dataclass, field
from pathlib import Path
from urllib.parse import unquote

from trainctl.spec.document import MAX_BYTES, decode
from trainctl.spec.faults import quoted

_OPTION = re.compile(r"(-[a-z]|--[a-z-]+)[\s=]*(.*)")
_INCLUDES = ("-r", "--requirement")
_CONSTRAINTS = ("-c", "--constraint")
_EDITABLE = ("-e", "--editable")
_FIND_LINKS = ("-f", "--find-links")
_NAMED = re.compile(r"[A-Za-z0-9][\w.-]*\s*(\[[^\]]*\])?\s*($|[<>!~;(@]|==|--)")
_NAME_AT = re.compile(r"[\w.-]+\s*(\[[^\]]*\])?\s*@\s*(?=file:|[./])")
_PATH_AND_REST = re.compile(r"(.*?)(\[[^\]]*\])?(\s*;.*|\s+--.*)?")
_ARCHIVE = re.compile(r"[^\s@]+\.(whl|zip|tar\.gz|tgz|tar\.bz2)\b")
_VARIABLE = re.compile(r"\$\{([A-Z0-9_]+)\}")
_LOGIN = re.compile(r"([a-z+]+)://([^/\s]*)@")
_TOKEN_IN_URL = re.compile(r"(?i)://\S*([?&][\w-]*(token|sig|signature|key|password)=|anaconda\.org/t/)(?!\$\{)")
_SSH = re.compile(r"\bssh://|\bgit\+git@|(^|\s)git@[\w.-]+:")


class Unusable(Exception):
    """The message says what is wrong with a file of dependencies, and what to do about it."""


class HoldsCredentials(Unusable):
    """This is refused even where no environment is built, since the run's records would have the line."""


def read_text(path: Path, shown: str, advice: str = "Correct the path.") -> str:
    try:
        with path.open("rb") as file:
            data = file.read(20 * MAX_BYTES)
    except (OSError, ValueError) as error:
        raise Unusable(f"cannot read {quoted(shown)}: {getattr(error, 'strerror', error)}. {advice}") from None
    return decode(data, shown)


def refuse_credentials(line: str) -> None:
    """The message never repeats the line."""
    holds_login = False
    for scheme, login in _LOGIN.findall(line):
        is_only_a_user = ":" not in login and (login == "git" or scheme.endswith("ssh"))
        if not is_only_a_user and not any(map(_VARIABLE.fullmatch, _secret_parts(login))):
            holds_login = True
    if holds_login or _TOKEN_IN_URL.search(line):
        raise HoldsCredentials(
            "a URL holds a password or a token, which boot data would show. "
            "In pip's requirements, write ${NAME} in its place, and list NAME in 'secrets'."
        )


def _secret_parts(login: str) -> list[str]:
    """Returns the password, or else the user. GitHub also takes a token as the user, with a fixed password."""
    user, _, password = login.partition(":")
    return [user] if password in ("", "x-oauth-basic") else [password]


def logical_lines(text: str) -> list[str]:
    """Comments go, so that editing one bakes no new image."""
    uncommented = re.sub(r"(?m)(^|[ \t])#.*", "", text)
    return [line.strip() for line in re.sub(r"[ \t]*\\\n[ \t]*", " ", uncommented + "\n").split("\n") if line.strip()]


def as_text(lines: Iterable[str]) -> str:
    return "".join(f"{line}\n" for line in lines)


@dataclass
class Requirements:
    folder: Path
    """The folder that the spec is in."""
    workdir: Path
    variables: Collection[str]
    """The names of the variables that the job has."""
    lines: list[tuple[str, bool]] = field(default_factory=list)
    """Each line, and whether it needs the node."""
    constraints: list[str] = field(default_factory=list)
    paths: list[str] = field(default_factory=list)
    problems: list[str] = field(default_factory=list)
    """These matter only where the environment is built."""
    _read: set[tuple[str, bool]] = field(default_factory=set)

    def add_text(self, text: str, beside: Path, is_constraint: bool = False) -> None:
        """`beside` is the folder of the file that has the text."""
        for line in logical_lines(text):
            refuse_credentials(line)
            option, value = match.groups() if (match := _OPTION.fullmatch(line)) else ("", line)
            if option in (*_INCLUDES, *_CONSTRAINTS) and not value.startswith(("http://", "https://")):
                name = value.strip("'\"")
                self.add_file(beside / name, name, option in _CONSTRAINTS)
            elif is_constraint and not option:
                self.constraints.append(line)
            else:
                try:
                    self.lines.append(self._placed(line, option, value, beside))
                except Unusable as problem:
                    self.problems.append(str(problem))
                    self.lines.append((line, False))

    def add_file(self, path: Path, shown: str, is_constraint: bool = False) -> None:
        """A file that several others include is read once."""
        if (key := (os.path.realpath(path), is_constraint)) not in self._read:
            self._read.add(key)
            text = read_text(path, shown, "Its path is relative to the file that names it.")
            self.add_text(text, path.parent, is_constraint)

    def add_project(self, folder: Path) -> None:
        self.lines.append((f"-e {shlex.quote(self._in_workdir(str(folder), [folder]))}", True))

    def divided(self) -> tuple[str, str]:
        """Returns the text for the image and the text for the nodes."""
        options = [(line, needs_node) for line, needs_node in self.lines if _is_option(line)]
        if any(needs_node for _, needs_node in options):  # any package may come from that place
            return "", as_text(line for line, _ in self.lines)
        for_image = as_text(line for line, needs_node in self.lines if not needs_node)
        for_nodes = [line for line, needs_node in self.lines if needs_node]
        return for_image, as_text([*(line for line, _ in options), *for_nodes]) if for_nodes else ""

    def _placed(self, line: str, option: str, value: str, beside: Path) -> tuple[str, bool]:
        if _SSH.search(value):
            raise Unusable(
                f"{quoted(line)} needs your SSH key, which no VM has. "
                "Write git+https://${NAME}@HOST/PATH, and list NAME in 'secrets'."
            )
        if variables := _VARIABLE.findall(line):
            if unset := [name for name in variables if name not in self.variables]:
                raise Unusable(f"{quoted(line)} needs {unset[0]}, which the job lacks. List it in 'secrets' or 'env'.")
            return line, True
        value = value.strip("'\"") if option else value
        if option in _FIND_LINKS and (value.startswith("file:") or "://" not in value):
            if value.startswith("/") and not Path(value).is_relative_to(self.workdir):
                return line, False  # a base image may have this folder
            return f"-f {shlex.quote(self._in_workdir(value, [beside, self.folder, self.workdir]))}", True
        if option in _EDITABLE or not option:
            if (path := _local_path(value, is_editable=bool(option))) is not None:
                return self._from_workdir(path, beside, is_editable=bool(option)), True
            if not (_NAMED.match(value) or "://" in value):
                raise Unusable(
                    f"{quoted(line)} is no requirement of pip's. Give a requirements file, pyproject.toml or uv.lock, "
                    "or give conda's environment.yml as boot_image.conda."
                )
        if "file:" in value:
            raise Unusable(f"{quoted(line)} needs your files, which an image does not get. Use '-f ./FOLDER'.")
        return line, False

    def _from_workdir(self, typed: str, beside: Path, is_editable: bool) -> str:
        """pip looks for a path in the folder that it is run in, which a requirements file does not name."""
        parts = _PATH_AND_REST.fullmatch(typed)
        assert parts
        path = self._in_workdir(parts[1], [self.folder, self.workdir, beside]) + (parts[2] or "")
        return (f"-e {shlex.quote(path)}" if is_editable else path) + (parts[3] or "")

    def _in_workdir(self, typed: str, bases: list[Path]) -> str:
        """Returns the path relative to the workdir, from the likeliest of the folders that it may be relative to."""
        name = unquote(re.sub(r"^file:(//)?|#.*", "", typed)) if typed.startswith("file:") else typed.split("#egg=")[0]
        candidates = [Path(os.path.normpath(base / os.path.expanduser(name))) for base in bases]
        existing = [path for path in candidates if os.path.exists(path)]
        if not existing:
            advice = "If 'pip freeze' wrote it, use 'pip list --format=freeze'." if "file:" in typed else "Correct it."
            raise Unusable(f"there is no {quoted(typed)}. {advice}")
        path = next((path for path in existing if _is_project(path)), existing[0])
        if not path.is_relative_to(self.workdir):
            raise Unusable(f"{quoted(typed)} is outside the workdir, so no node gets it. Move it, or set 'workdir'.")
        self.paths.append(relative := str(path.relative_to(self.workdir)))
        return "." if relative == "." else f"./{relative}"


def _is_option(line: str) -> bool:
    return line.startswith("-") and not line.startswith((*_EDITABLE, *_INCLUDES))


def _is_project(path: Path) -> bool:
    return any(os.path.exists(path / name) for name in ("pyproject.toml", "setup.py"))


def _local_path(value: str, is_editable: bool) -> str | None:
    """Returns the requirement from its path on, or None if it is not a path."""
    if named := _NAME_AT.match(value):
        return value[named.end() :]
    if value.startswith((".", "/", "~", "file:")):
        return value
    if "://" in value:
        return None
    return value if is_editable or _ARCHIVE.match(value) or re.match(r"[\w.-]+/", value) else None
