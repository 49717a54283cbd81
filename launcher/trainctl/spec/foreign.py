"""Recognises other launchers' files, which `trainctl convert` can turn into specs."""

from typing import Any


def foreign_format(data: dict[str, Any]) -> str | None:
    """Returns the name of the file's format, or None if it may be a trainctl spec."""
    return None
