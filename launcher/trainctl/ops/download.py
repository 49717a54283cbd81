"""Copying a run's outputs into a folder."""

from dataclasses import dataclass
from pathlib import Path

from trainctl.errors import UsageError
from trainctl.progress import Progress
from trainctl.store.bucket import in_parallel
from trainctl.views.outputs import outputs
from trainctl.views.runs import Run


@dataclass(frozen=True)
class Downloaded:
    folder: str
    files: list[str]
    bytes: int


def download(run: Run, into: Path, rank: int | None, progress: Progress) -> Downloaded:
    found, ended = outputs(run, rank), run.status().outcome
    if not ended:
        progress.warn("The run is still going, so these are its outputs so far.")
    if found.hidden:
        progress.warn(
            f"Several nodes wrote {', '.join(found.hidden[:3])}{', ...' * (len(found.hidden) > 3)}. "
            "You get the lowest rank's; --node N gives another's."
        )
    if not found.files:
        cleanup = run.store.cleanup()
        why = (
            "They were purged." if cleanup and cleanup.purged else "A job keeps what it writes to $TRAINCTL_OUTPUT_DIR."
        )
        progress.warn(f"{run.job.id} has no outputs. {why}")
    total = sum(item.size for item in found.files.values())
    try:
        for folder in {into, *((into / name).parent for name in found.files)}:
            folder.mkdir(parents=True, exist_ok=True)
        with progress.transfer("Downloading", total) as advance:
            in_parallel(
                lambda name: run.store.bucket.download(found.files[name].key, into / name, advance), found.files
            )
    except OSError as error:
        target = error.filename2 or error.filename or into
        raise UsageError(f"Cannot write {target}: {error.strerror}. Give another folder with -o.") from None
    return Downloaded(str(into), sorted(found.files), total)
