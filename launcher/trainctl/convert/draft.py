"""A spec while it is being made, with the notes for its user."""

import re
import shlex
from pathlib import Path
from typing import Any

from trainctl.spec.fields import RESERVED_VARIABLES
from trainctl.spec.model import Spec

_LAST = ("setup", "run")


class Draft:
    def __init__(self, folder: Path) -> None:
        self.folder = folder
        """The file that is being converted is in this folder."""
        self.spec: dict[str, Any] = {}
        self.notes: list[str] = []
        self.exports: list[str] = []
        """These lines begin the scripts. They set the variables that `env` cannot."""

    def put(self, field: str, value: object) -> None:
        """Sets a field like `resources.nodes`, unless the value is empty."""
        if value is None or value in ("", [], {}):
            return
        *parents, name = field.split(".")
        section = self.spec
        for parent in parents:
            section = section.setdefault(parent, {})
        section[name] = value

    def note(self, field: str, text: str) -> None:
        if (note := f"{field}: {text}") not in self.notes:
            self.notes.append(note)

    def add_variable(self, name: str, value: str) -> None:
        if not re.fullmatch(r"[A-Za-z_]\w*", name, re.ASCII):
            self.note(name, "no variable can have this name, so it is left out.")
        elif RESERVED_VARIABLES.fullmatch(name):  # trainctl sets it too, and the file's value must win
            self.exports.append(f"export {name}={shlex.quote(value)}")
        else:
            self.spec.setdefault("env", {})[name] = value

    def add_secret(self, name: str) -> None:
        self.spec.get("env", {}).pop(name, None)
        if name not in (secrets := self.spec.setdefault("secrets", [])):
            secrets.append(name)

    def add_input(self, wanted_name: str, **fields: object) -> str:
        """Returns the name that the input has got."""
        inputs = self.spec.setdefault("inputs", {})
        name = re.sub(r"[^\w.-]+", "-", wanted_name, flags=re.ASCII).strip(".-")[-90:].lstrip(".-") or "data"
        while name in inputs:
            name = f"_{name}"
        inputs[name] = {key: value for key, value in fields.items() if value}
        return name

    def finished(self) -> dict[str, Any]:
        """Returns the fields in the order of the manual, with the scripts last."""
        order = [*(name for name in Spec.model_fields if name not in _LAST), *_LAST]
        return {name: self.spec[name] for name in order if self.spec.get(name)}


def script(*pieces: str) -> str:
    """Joins the pieces that are not empty."""
    text = "\n".join(piece.strip("\n") for piece in pieces if piece.strip())
    return f"{text}\n" if "\n" in text else text
