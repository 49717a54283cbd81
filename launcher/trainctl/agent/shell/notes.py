"""Reads what `checks.sh` has noted about the commands that failed."""

from __future__ import annotations

from pathlib import Path

MAX_BYTES = 2**16
FAILED_LINE = "failed-line"

_REASONS = {
    "crashed": "The script went on, because it tests the pipeline's result or runs without 'set -e' there.",
    "pipe": "The script went on, because a later stage had stopped reading, and that may have been the cause.",
    "unsure": "The script went on, because that stage may not be a training program.",
}


def failed_stage_warning(folder: Path, saw_broken_pipe: bool) -> str | None:
    """Describes the most serious failure. A stage that has reported a broken pipe needs no warning."""
    try:
        with (folder / "failed-stages").open(errors="replace") as file:
            notes = [line.split("\t", 3) for line in file.read(MAX_BYTES).splitlines()]
    except OSError:
        return None
    for verdict, reason in _REASONS.items():
        for note in notes:
            if len(note) == 4 and note[0] == verdict and not (verdict == "pipe" and saw_broken_pipe):
                _, code, place, command = note
                return (
                    f"'{command}' exited with code {code} in the pipeline on {place}. {reason} See 'trainctl logs'. "
                    "To make every such failure count, add 'set -e -o pipefail'."
                )
    return None


def failed_line(folder: Path, script: str, name: str, code: int) -> str | None:
    """Names the line at which `bash -e` ended the script with this code, if that is known."""
    try:
        noted_code, number = map(int, (folder / FAILED_LINE).read_text().split())
        text = script.split("\n")[number - 1].strip()
    except (OSError, ValueError, IndexError):
        return None
    if noted_code != code:
        return None
    return f"Line {number} of {name} failed, and that ends the script unless it has 'set +e': {text[:200]}"
