"""Copying a run's outputs, or its checkpoint, into a folder."""

import tempfile
from dataclasses import dataclass
from pathlib import Path

from trainctl.errors import RecordError, UsageError
from trainctl.progress import Progress
from trainctl.records.checkpoints import Manifest
from trainctl.store.bucket import Bucket, Item, in_parallel
from trainctl.store.checkpoints import CheckpointStore, Damaged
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
        why = "They were purged." if run.is_purged() else "A job keeps what it writes to $TRAINCTL_OUTPUT_DIR."
        progress.warn(f"{run.job.id} has no outputs. {why}")
    return fetch_files(run.store.bucket, found.files, into, progress)


def fetch_files(bucket: Bucket, files: dict[str, Item], into: Path, progress: Progress) -> Downloaded:
    total = sum(item.size for item in files.values())
    try:
        for folder in {into, *((into / name).parent for name in files)}:
            folder.mkdir(parents=True, exist_ok=True)
        with progress.transfer("Downloading", total) as advance:
            in_parallel(lambda name: bucket.download(files[name].key, into / name, advance), files)
    except OSError as error:
        raise _unwritable(error, into) from None
    return Downloaded(str(into), sorted(files), total)


def download_checkpoint(run: Run, into: Path, progress: Progress) -> Downloaded:
    files = fetch_checkpoint(run, into, progress).files
    return Downloaded(str(into), [file.path for file in files], sum(file.size for file in files))


def fetch_checkpoint(run: Run, into: Path, progress: Progress) -> Manifest:
    """The newest that is whole. Nothing of a damaged one gets into the folder."""
    store, tried = CheckpointStore(run.store, run.job), set()
    # The log is read anew each time, since a live run may prune a checkpoint while it is being fetched.
    while kept := next((one for one in run.store.replay().kept(run.job.keep) if one not in tried), None):
        tried.add(kept)
        try:
            manifest = store.manifest(kept.manifest)
            into.mkdir(parents=True, exist_ok=True)
            with tempfile.TemporaryDirectory(dir=into, prefix=".trainctl-") as scratch:
                with progress.transfer("Downloading the checkpoint", kept.bytes) as advance:
                    store.fetch(manifest.files, Path(scratch), advance)
                for file in manifest.files:
                    (into / file.path).parent.mkdir(parents=True, exist_ok=True)
                    Path(scratch, file.path).replace(into / file.path)
            return manifest
        except Damaged as error:
            if run.is_purged():
                raise UsageError(f"{run.job.id} was purged, so its checkpoints are gone.") from None
            progress.warn(f"A checkpoint is damaged ({error}), so the one before it is used.")
        except OSError as error:
            raise _unwritable(error, into) from None
    if tried:
        raise RecordError(f"Every checkpoint of {run.job.id} is damaged.")
    raise no_checkpoint(run)


def no_checkpoint(run: Run) -> UsageError:
    return UsageError(f"{run.job.id} has no checkpoint. A job publishes what it saves into $TRAINCTL_CHECKPOINT_DIR.")


def _unwritable(error: OSError, into: Path) -> UsageError:
    target = error.filename2 or error.filename or into
    return UsageError(f"Cannot write {target}: {error.strerror}. Give another folder with -o.")
