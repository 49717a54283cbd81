"""Reads the file that `env_file` names. No message here may show a value."""

import io
from pathlib import Path

from trainctl.spec.document import Document
from trainctl.spec.faults import SourcePosition, SpecError, SpecFault
from trainctl.spec.fields import variable_name
from trainctl.spec.model import Spec
from trainctl.spec.requirements import Unusable, read_text

SHORT_VALUE = 5
"""A value of at most this many characters is likely to appear in a log by chance."""


def with_env_file(spec: Spec, path: Path, document: Document) -> Spec:
    """Returns the spec with the file's variables among its secrets. A variable that `env` sets stays as it is."""
    try:
        values = _read(path, str(spec.env_file))
    except Unusable as error:
        document.fault(("env_file",), f"env_file: {error}")
        return spec
    except SpecError as error:
        document.faults += error.faults
        return spec
    values = {name: value for name, value in values.items() if name not in spec.env}
    secrets = {name: value for name, value in values.items() if value}
    empty = {name: "" for name, value in values.items() if value == "" and name not in spec.private_variables}
    if short := [name for name, value in secrets.items() if len(value) <= SHORT_VALUE]:
        document.warnings.append(
            f"env_file: its values are secrets, so logs will show *** wherever they have the short value of "
            f"{', '.join(short)}. Set what is no secret under 'env', which wins over the file."
        )
    # The job does not get a hook's URL or an input's key unless `secrets` lists it.
    for_job = [name for name in secrets if name not in spec.private_variables]
    changed = spec.model_copy(update={"secrets": (*spec.secrets, *for_job), "env": spec.env | empty})
    return changed.with_secret_values(secrets)


def _read(path: Path, shown: str) -> dict[str, str | None]:
    from dotenv import dotenv_values
    from dotenv.parser import parse_stream

    text, faults = read_text(path, shown, "Give a path relative to the spec."), []
    for binding in parse_stream(io.StringIO(text)):
        source = binding.original
        blank_lines = source.string[: len(source.string) - len(source.string.lstrip())].count("\n")
        place = SourcePosition(shown, source.line + blank_lines)
        if binding.error or "\0" in source.string or (binding.key and binding.value is None):
            faults.append(
                SpecFault(place, "expected NAME=value. Correct this line, and close any quote that it opens.")
            )
        elif binding.key:
            try:
                variable_name(binding.key)
            except ValueError as error:
                faults.append(SpecFault(place, str(error)))
    if faults:
        raise SpecError(faults)
    return dotenv_values(stream=io.StringIO(text))
