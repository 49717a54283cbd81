"""Looks up each kind of input, and returns its size and a function that fetches it."""

import functools
import shutil
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from pathlib import Path, PurePosixPath

from trainctl.agent.hosts import Host
from trainctl.records import keys
from trainctl.records.data import OWN, Location
from trainctl.store.bucket import Advance, Bucket, Item, in_parallel
from trainctl.store.download import fetch
from trainctl.store.hub import HubFile, HubRepository
from trainctl.store.locations import open_location
from trainctl.store.outputs import StoredFile, read_outputs
from trainctl.store.run import RunStore
from trainctl.store.study import StudyStore
from trainctl.store.web import WebFile
from trainctl.system.folders import files_below, sha256_of
from trainctl.system.retries import retry_for


class BadInput(Exception):
    pass


@dataclass(frozen=True)
class InputSource:
    bytes: int
    """The size is 0 if the source does not report one."""
    fetch: Callable[[Path, Advance], None]
    """This creates a file or a folder at the path, whichever the source is."""
    version: Callable[[], object]
    """What this returns changes whenever the contents do."""


def look_up(location: Location, host: Host, secrets: Mapping[str, str], patience: float) -> InputSource:
    url = location.url
    if url.startswith("/"):
        return _on_disk(Path(url))
    if url.startswith(("http://", "https://")):
        file = WebFile(url, next((secrets[name] for name in location.secrets), None))
        size, download = retry_for(patience)(file.size) or 0, functools.partial(file.download, patience=patience)
        return InputSource(size, download, lambda: retry_for(patience)(file.version))
    if url.startswith("run:"):
        return retry_for(patience)(_of_run, host.bucket, url.removeprefix("run:"), patience)
    if url.startswith("hf://"):
        return _on_hub(retry_for(patience)(HubRepository(location, secrets).files), patience)
    if url.startswith(OWN):
        return retry_for(patience)(_in_bucket, host.bucket, url.removeprefix(OWN), keys.unescape, patience)
    return retry_for(patience)(_in_bucket, *open_location(location, secrets, host.token), str, patience)


def _on_disk(top: Path) -> InputSource:
    if not (files := list(files_below(top))):
        raise BadInput(f"{top} has no files.")

    def copy(into: Path, advance: Advance) -> None:
        def copy_file(file: Path) -> None:
            (target := into / file.relative_to(top)).parent.mkdir(parents=True, exist_ok=True)
            advance(Path(shutil.copy(file, target)).stat().st_size)

        in_parallel(copy_file, files)

    def version() -> object:
        return [(str(file), (status := file.stat()).st_size, status.st_ctime_ns) for file in files]

    return InputSource(sum(file.stat().st_size for file in files), copy, version)


def _on_hub(files: list[HubFile], patience: float) -> InputSource:
    _require_inside(PurePosixPath(file.name) for file in files)

    def copy(into: Path, advance: Advance) -> None:
        def copy_file(file: HubFile) -> None:
            (target := into / file.name).parent.mkdir(parents=True, exist_ok=True)
            file.content.download(target, advance, patience)
            if target.stat().st_size != file.size or (file.sha256 and sha256_of(target) != file.sha256):
                raise BadInput(f"{file.name or 'the file'} is not as the hub lists it. Try again.")

        in_parallel(copy_file, files)

    return InputSource(sum(file.size for file in files), copy, lambda: [(one.name, one.size) for one in files])


def _require_inside(names: Iterable[PurePosixPath]) -> None:
    if escaping := [name for name in names if name.is_absolute() or ".." in name.parts]:
        raise BadInput(f"the name {str(escaping[0])!r} leads out of its folder.")


def _in_bucket(bucket: Bucket, key: str, name_of: Callable[[str], str], patience: float) -> InputSource:
    """Looks up an object or a folder. Cloud consoles make a folder by storing an empty object under its name."""
    single = bucket.head(key) if key else None
    listed = [] if single and single.size else bucket.items(key)
    files = {
        PurePosixPath(name_of(item.key.removeprefix(key).lstrip("/"))): item
        for item in listed or filter(None, [single])
    }
    if not files:
        raise BadInput(f"{bucket.url}/{key} does not exist.")
    return _of_objects(bucket, files, patience)


def _of_run(bucket: Bucket, location: str, patience: float) -> InputSource:
    """Looks up the outputs of a run that this one has waited for. A sweep's are those of its best trial."""
    run_id, _, path = location.partition("/")
    job = (run := RunStore(bucket, run_id)).job()
    if job and job.sweep and (best := StudyStore(bucket, job).replay().best):
        run = RunStore(bucket, best.id)
    outputs = {PurePosixPath(name): file for name, file in read_outputs(run, run.replay().attempts).files.items()}
    files = {name.relative_to(path): file for name, file in outputs.items() if name.is_relative_to(path)}
    if not files:
        raise BadInput(f"{run_id} has no output {path!r}." if path else f"{run_id} has no outputs.")
    return _of_objects(bucket, files, patience)


def _of_objects(bucket: Bucket, files: Mapping[PurePosixPath, Item], patience: float) -> InputSource:
    _require_inside(files)
    folders = {parent for name in files for parent in name.parents}
    if clashing := [name for name in folders & files.keys() if files[name].size]:
        raise BadInput(f"{str(clashing[0])!r} is both a file and a folder, which no disk can hold.")

    def copy(into: Path, advance: Advance) -> None:
        parts = {name: item.parts if isinstance(item, StoredFile) else (item,) for name, item in files.items()}
        targets = {into / name: items for name, items in parts.items() if name not in folders}
        fetch(bucket.stream_part, targets, advance, retry_for(patience))

    return InputSource(sum(item.size for item in files.values()), copy, lambda: sorted(files.items()))
