"""Reads another launcher's file as that launcher would, and writes a spec."""

import contextlib
import json
import re
from pathlib import Path
from typing import Any

import yaml

from trainctl.convert.fields import Inexpressible
from trainctl.spec import document


def read_documents(path: Path) -> list[Any]:
    """Unlike in a spec, values have YAML's types here: to the other launchers `yes` is True, and `3.10` is 3.1."""
    try:
        with path.open("rb") as file:
            data = file.read(document.MAX_BYTES + 1)
    except OSError as error:
        raise Inexpressible(f"{error.strerror}. Check the path.") from None
    if len(data) > document.MAX_BYTES:
        raise Inexpressible("it is over 1 MB. Check that this is the file that describes the job.")
    text = document.decode(data, str(path))
    with contextlib.suppress(ValueError, RecursionError):
        return [json.loads(text)]
    documents, lines_before = [], 0
    for piece in re.split(r"(?m)^(?=---(?:\s|$))", text):
        checked = document.Document(str(path))
        document.parse("\n" * lines_before + piece, checked, ())  # it words syntax errors, and limits the size
        lines_before += piece.count("\n")
        if checked.faults:
            raise Inexpressible(" ".join(f"line {fault.place.line}: {fault.message}" for fault in checked.faults))
        try:
            documents.append(yaml.safe_load(piece))
        except (yaml.YAMLError, ValueError) as error:
            raise Inexpressible(f"YAML cannot read one of its values. Put that in quotes. {error}") from None
    return [each for each in documents if each is not None]


class _Dumper(yaml.SafeDumper):
    def ignore_aliases(self, data: Any) -> bool:
        return True

    def analyze_scalar(self, scalar: str) -> yaml.emitter.ScalarAnalysis:
        """PyYAML would put a script on one line, in quotes, because of a tab or of a space at the end of a line."""
        analysis = super().analyze_scalar(scalar)
        analysis.allow_block |= re.sub("[\n\t]", "", scalar).isprintable() and not scalar[:1].isspace()
        return analysis


def _represent_text(dumper: yaml.SafeDumper, text: str) -> yaml.Node:
    return dumper.represent_scalar("tag:yaml.org,2002:str", text, "|" if "\n" in text else None)


def _represent_list(dumper: yaml.SafeDumper, items: list[Any]) -> yaml.Node:
    return dumper.represent_sequence("tag:yaml.org,2002:seq", items, flow_style=len(str(items)) < 100)


_Dumper.add_representer(str, _represent_text)
_Dumper.add_representer(list, _represent_list)


def as_yaml(spec: dict[str, Any]) -> str:
    return yaml.dump(spec, Dumper=_Dumper, sort_keys=False, allow_unicode=True, width=2**20)
