"""The values that a run was given, for lists that compare many runs."""

import re

from trainctl.records.job import Job

_ARGUMENT = re.compile(
    r"""
    (?<!\S) (?: --(?P<option>[A-Za-z][\w.-]*) (?:=|[ ]+) | (?P<assigned>[A-Za-z][\w.]*)= )
    (?P<value> (?:-[\d.]|[\w./]) [\w./:,+-]* ) (?=[\s;]|$)
    """,
    re.VERBOSE,
)


def settings_of(job: Job) -> dict[str, str]:
    """Returns the spec's `env`, and what its `run` has as `--name value`, `--name=value` or `name=value`."""
    arguments = {match["option"] or match["assigned"]: match["value"] for match in _ARGUMENT.finditer(job.run)}
    return {**job.spec.get("env", {}), **arguments}
