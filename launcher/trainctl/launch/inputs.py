"""Finding a spec's inputs before anything is made, and putting into the bucket those that nodes cannot reach."""

import contextlib
import dataclasses
import hashlib
import json
import os
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from pathlib import Path

from trainctl.clouds.tokens import storage_token
from trainctl.errors import CloudError, UsageError
from trainctl.launch.prepare import Prepared
from trainctl.launch.secret_values import secret_values
from trainctl.plan.bind import as_given, location
from trainctl.records import keys
from trainctl.records.data import OWN, Input, Location
from trainctl.registry.models import find_model
from trainctl.registry.register import files_of
from trainctl.runs.finder import RunFinder
from trainctl.runs.outputs import below, outputs
from trainctl.runs.run import Run
from trainctl.spec.locations import scheme_of
from trainctl.spec.units import format_bytes
from trainctl.store.bucket import Bucket, Item, NoSuchBucket, in_parallel
from trainctl.store.hub import HubRepository
from trainctl.store.locations import open_location
from trainctl.store.outputs import copy
from trainctl.store.web import Refused, WebFile
from trainctl.system.folders import files_below
from trainctl.system.progress import Progress

MOST_FILES_MEASURED = 20_000
ALONE = ""
"""The name of a file that is the whole input."""


@dataclass(frozen=True)
class ResolvedInput:
    input: Input
    bytes: int | None = None
    """This much at least is copied to each node. It is None if the launcher cannot tell."""
    files: Mapping[str, Item] = field(default_factory=dict)
    """The files that the launcher must upload, by name."""
    bucket: Bucket | None = None
    """The bucket that has the files. With None, their keys are paths on this machine."""


def find_inputs(prepared: Prepared, finder: RunFinder, earlier: Run | None) -> list[ResolvedInput]:
    """Changes nothing. An input of the `earlier` run that is given as it was stays the very data that that run had."""
    spec, resolved = prepared.plan.spec, []
    for wanted in as_given(spec.inputs):
        try:
            resolved.append(_kept(wanted, earlier, prepared, finder) or _find(wanted, prepared, finder))
        except UsageError as error:
            raise UsageError(f"inputs.{wanted.name}: {error} Nothing was created.") from None
        except OSError as error:
            raise UsageError(
                f"inputs.{wanted.name}: cannot read {error.filename}: {error.strerror}. Check it."
            ) from None
    total = sum(data.bytes or 0 for data in resolved)
    if not prepared.plan.machine.has_callers_disk and total > spec.resources.disk * 2**30:
        raise UsageError(
            f"The disk is too small: the inputs hold {format_bytes(total)}, and resources.disk is "
            f"{spec.resources.disk:g} GB. Raise it, or read them in place with 'mount: true'."
        )
    if spec.copy_outputs_to:
        _check_destination(location(spec.copy_outputs_to), prepared)
    return resolved


def _at(wanted: Input, url: str) -> Input:
    return dataclasses.replace(wanted, source=Location(url))


def _kept(wanted: Input, earlier: Run | None, prepared: Prepared, finder: RunFinder) -> ResolvedInput | None:
    if not earlier or earlier.job.given.get("inputs", {}).get(wanted.name, {}).get("url") != wanted.source.url:
        return None
    url = next(one.source.url for one in earlier.job.inputs if one.name == wanted.name)
    if url.startswith("/"):
        return _on_disk(wanted, Path(url), prepared)
    pinned = dataclasses.replace(wanted, source=dataclasses.replace(wanted.source, url=url))
    if url.startswith("hf://"):  # it names the commit
        return _remote(pinned, prepared, finder.progress)
    if url.startswith("run:"):  # it has the id of the run that was waited for
        return _find(pinned, prepared, finder)
    if not url.startswith(OWN):
        return None
    if (bucket := earlier.store.bucket).url == prepared.cloud.bucket.url:
        return ResolvedInput(_at(wanted, url))
    key = url.removeprefix(OWN)
    listed = bucket.items(key) or filter(None, [bucket.head(key)])
    return _carried(wanted, {keys.unescape(item.key.removeprefix(key).lstrip("/")): item for item in listed}, bucket)


def _find(wanted: Input, prepared: Prepared, finder: RunFinder) -> ResolvedInput:
    url = wanted.source.url
    match scheme_of(url):
        case "path":
            return _on_disk(wanted, _own_path(wanted, prepared), prepared)
        case "run":
            name, _, path = url.removeprefix("run:").partition("/")
            stored = outputs(run := finder.find_results(name)).files
            files = {ALONE: stored[path]} if path in stored else below(stored, path or ".", run)
            if not run.status().outcome:
                finder.progress.warn(f"{run.job.id} is still going, so '{wanted.name}' is its outputs so far.")
            return _carried(wanted, files, run.store.bucket)
        case "model":
            model = find_model(finder, url.removeprefix("model:"), prefer=prepared.cloud)
            finder.progress.note(f"The input '{wanted.name}' is {model.label}.")
            carried = _carried(wanted, files_of(model), model.cloud.bucket)
            is_at_hand = model.cloud.bucket.url == prepared.cloud.bucket.url
            return ResolvedInput(_at(wanted, OWN + model.version.folder), carried.bytes) if is_at_hand else carried
        case "nfs":
            return ResolvedInput(wanted)
    return _remote(wanted, prepared, finder.progress)


def _remote(wanted: Input, prepared: Prepared, progress: Progress) -> ResolvedInput:
    source, secrets = wanted.source, secret_values(prepared.plan.spec)
    try:
        if not source.url.startswith("hf://"):
            return ResolvedInput(wanted, _probe(wanted, secrets))
        mirror = source.endpoint or prepared.plan.spec.env.get("HF_ENDPOINT") or os.environ.get("HF_ENDPOINT")
        wanted = dataclasses.replace(wanted, source=(source := dataclasses.replace(source, endpoint=mirror)))
        repository = HubRepository(source, secrets)
        pinned = dataclasses.replace(wanted, source=dataclasses.replace(source, url=repository.pin()))
        return ResolvedInput(pinned, sum(file.size for file in repository.files()))
    except (CloudError, Refused) as error:
        if isinstance(error, NoSuchBucket) or getattr(error, "is_missing", False):
            raise UsageError(str(error)) from None
        progress.note(f"The input '{wanted.name}' could not be checked from here. {error}")
        return ResolvedInput(wanted)


def measure_inputs(prepared: Prepared, live: Progress | None) -> dict[str, int]:
    """Returns the sizes for a preview. Unless it is `live`, they are only those of the caller's own files."""
    sizes = {}
    for wanted in as_given(prepared.plan.spec.inputs):
        scheme, size = scheme_of(wanted.source.url), None
        with contextlib.suppress(OSError, UsageError):  # a launch says what is wrong
            if scheme == "path":
                size = _on_disk(wanted, _own_path(wanted, prepared), prepared).bytes
            elif live and scheme not in ("run", "model", "nfs"):
                size = _remote(wanted, prepared, live).bytes
        if size is not None:
            sizes[wanted.name] = size
    return sizes


def _own_path(wanted: Input, prepared: Prepared) -> Path:
    return (prepared.folder / os.path.expanduser(wanted.source.url)).resolve()


def _probe(wanted: Input, secrets: dict[str, str]) -> int:
    """Returns the bytes to copy. A folder may have millions of files, so only its first are counted."""
    source = wanted.source
    if source.url.startswith("http"):
        return WebFile(source.url, next(map(secrets.get, source.secrets), None)).size() or 0
    bucket, key = open_location(source, secrets, storage_token)
    single = bucket.head(key) if key else None
    if single and single.size and wanted.mount:
        raise UsageError(f"{source.url} is one file, and only a folder can be mounted. Name its folder.")
    if single and single.size:
        return single.size
    if (size := bucket.size_of(key, 1 if wanted.mount else MOST_FILES_MEASURED)) is None and (
        wanted.mount or not single
    ):
        raise UsageError(f"{source.url} does not exist, or is empty. Check its name.")
    return 0 if wanted.mount else size or 0


def _check_destination(destination: Location, prepared: Prepared) -> None:
    try:
        bucket, key = open_location(destination, secret_values(prepared.plan.spec), storage_token)
        bucket.has_any(key)
    except NoSuchBucket as error:
        raise UsageError(f"copy_outputs_to: {error} Nothing was created.") from None
    except CloudError:  # the nodes may have a right that the caller lacks
        pass


def _on_disk(wanted: Input, top: Path, prepared: Prepared) -> ResolvedInput:
    files = {}
    for path in files_below(top):
        status, name = path.stat(), ALONE if path == top else path.relative_to(top).as_posix()
        files[name] = Item(str(path), status.st_size, str(status.st_ctime_ns), status.st_mtime)
    if not files:
        raise UsageError(f"{top} does not exist, or has no files.")
    resolved = _carried(wanted, files, None)
    return ResolvedInput(_at(wanted, str(top)), resolved.bytes) if prepared.plan.machine.has_callers_disk else resolved


def _carried(wanted: Input, files: Mapping[str, Item], bucket: Bucket | None) -> ResolvedInput:
    """The upload is named by its files' places and versions, so what has not changed is not sent again."""
    if (wanted.extract or wanted.sha256) and ALONE not in files:
        raise UsageError("'extract' and 'sha256' are for a single file, and this is a folder.")
    versions = [(name, item.key, item.size, item.version, item.modified) for name, item in sorted(files.items())]
    listing = json.dumps([bucket and bucket.url, versions])
    key = keys.uploaded_input(hashlib.sha256(listing.encode()).hexdigest()[:32])
    url = f"{OWN}{key}/file" if ALONE in files else f"{OWN}{key}"
    return ResolvedInput(_at(wanted, url), sum(item.size for item in files.values()), files, bucket)


def send_input(resolved: ResolvedInput, bucket: Bucket, progress: Progress) -> None:
    if not resolved.files:
        return
    top = resolved.input.source.url.removeprefix(OWN)
    present = {item.key: item.size for item in bucket.items(top.removesuffix("/file"))}
    wanted = {f"{top}/{keys.escape(name)}".rstrip("/"): item for name, item in resolved.files.items()}
    if missing := {key: item for key, item in wanted.items() if present.get(key) != item.size}:
        with progress.transfer(
            f"Uploading the input '{resolved.input.name}'", sum(i.size for i in missing.values())
        ) as advance:
            try:
                in_parallel(lambda key: _send(missing[key], resolved.bucket, key, bucket, advance), missing, 16)
            except OSError as error:
                raise UsageError(
                    f"inputs.{resolved.input.name}: cannot read {error.filename}: {error.strerror}."
                ) from None


def _send(item: Item, source: Bucket | None, key: str, bucket: Bucket, advance: Callable[[int], None]) -> None:
    if source:
        copy(source, item, bucket, key, advance)
        return
    with (path := Path(item.key)).open("rb") as file:
        bucket.upload(key, file, path.stat().st_size, advance)
