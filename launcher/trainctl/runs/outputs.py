"""A run's outputs: the union of its nodes' files."""

from pathlib import PurePosixPath
from typing import TypeVar

from trainctl.errors import UsageError
from trainctl.runs.run import Run
from trainctl.spec.faults import either, quoted
from trainctl.store.outputs import Outputs, StoredFile, read_outputs

File = TypeVar("File")


def outputs(run: Run, rank: int | None = None, attempt: int | None = None) -> Outputs:
    """With `attempt`, the outputs are as that attempt left them."""
    attempts = run.store.replay().attempts
    if attempt is not None and not 1 <= attempt <= len(attempts):
        advice = f"Give one from 1 to {len(attempts)}." if attempts else "It has not started."
        raise UsageError(f"--attempt: {run.job.id} has no attempt {attempt}. {advice}")
    return read_outputs(run.store, attempts[:attempt], rank)


def within(files: dict[str, File], path: str) -> dict[str, File]:
    """Returns a file under its own name, or a folder's files under their paths within it."""
    top = PurePosixPath(path)
    if str(top) in files:
        return {top.name: files[str(top)]}
    inside = (PurePosixPath(name) for name in files if top in PurePosixPath(name).parents)
    return {str(name.relative_to(top)): files[str(name)] for name in inside}


def below(files: dict[str, StoredFile], path: str, run: Run) -> dict[str, StoredFile]:
    """Does the same for outputs, and refuses a path that has none."""
    if chosen := within(files, path):
        return chosen
    tops = sorted({PurePosixPath(name).parts[0] for name in files})
    advice = f"Give {either(tops[:8])}, or '.' for all." if tops else "It has none at all."
    raise UsageError(f"{run.job.id} has no output {quoted(path)}. {advice}")
