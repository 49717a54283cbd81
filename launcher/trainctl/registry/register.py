"""Registering a run's files as a model, naming its versions, and fetching them."""

import contextlib
import dataclasses
import re
import tempfile
import time
from collections.abc import Sequence
from pathlib import Path, PurePosixPath

from trainctl.errors import CloudError, RecordError, UsageError
from trainctl.records import keys
from trainctl.records.checkpoints import SavedFile, shown
from trainctl.records.models import Alias, ModelFile, Version
from trainctl.registry.models import LATEST, NAME, NUMBER, Model
from trainctl.reports.summary import latest
from trainctl.runs.outputs import below, outputs, within
from trainctl.runs.run import Run
from trainctl.spec.faults import quoted
from trainctl.store.bucket import Item, in_parallel
from trainctl.store.checkpoints import TRANSFERS, CheckpointStore, Damaged
from trainctl.store.models import ModelStore
from trainctl.store.outputs import copy, is_inside
from trainctl.system.home import owner
from trainctl.system.progress import Progress


def _check_name(what: str, text: str) -> None:
    if not re.fullmatch(NAME, text):
        raise UsageError(
            f"{quoted(text)} cannot be {what}. Use up to 100 letters, digits and, inside, '.', '_' or '-'."
        )


def _check_alias(alias: str) -> None:
    _check_name("an alias", alias)
    if alias == LATEST or re.fullmatch(NUMBER, alias):
        raise UsageError(f"{quoted(alias)} already means a version. Choose an alias like 'production'.")


def register(
    run: Run, path: str, name: str, metadata: dict[str, str], aliases: Sequence[str], progress: Progress
) -> Model:
    """The version appears when all of its files have been copied."""
    _check_name("a model's name", name)
    for alias in aliases:
        _check_alias(alias)
    status, store, stored = run.status(), ModelStore(run.store.bucket, name), outputs(run).files
    saved = {} if within(stored, path) else within(_checkpoint_files(run), path)
    chosen = {} if saved else below(stored, path, run)
    if saved:
        progress.note(f"{quoted(path)} is taken from the run's newest checkpoint.")
    if not status.outcome:
        progress.warn("The run is still going, so the model is made of its outputs so far.")
    folder = store.new_folder()
    try:
        in_parallel(
            lambda file: copy(store.bucket, chosen[file], store.bucket, f"{folder}/{keys.escape(file)}"), chosen
        )
        in_parallel(lambda file: _copy_saved(run, saved[file], f"{folder}/{keys.escape(file)}"), saved, TRANSFERS)
        sizes = {item.key: item.size for item in store.bucket.items(folder)}
    except BaseException:
        with contextlib.suppress(CloudError):
            store.bucket.delete_folder(folder)
        raise
    files = tuple(ModelFile(file, sizes[f"{folder}/{keys.escape(file)}"]) for file in sorted(chosen or saved))
    metrics, source = latest(run, status).values, str(PurePosixPath(path))
    draft = Version(name, 0, time.time(), owner(), run.job.id, source, folder, files, metadata, metrics, run.job.git)
    model = Model(run.cloud, store.add(draft), [])
    for alias in aliases:
        model = set_alias(model, alias)
    return model


def _checkpoint_files(run: Run) -> dict[str, SavedFile]:
    history = run.store.replay()
    try:
        files = CheckpointStore(run.store).manifest(history.resume_from(run.job.keep)).files
    except Damaged:  # it may have been purged
        return {}
    return {shown(file.path): file for file in files}


def _copy_saved(run: Run, file: SavedFile, key: str) -> None:
    """The file passes through this machine, so that its hash is checked."""
    with tempfile.TemporaryDirectory() as scratch:
        try:
            CheckpointStore(run.store).fetch([(file, path := Path(scratch, "file"))])
        except Damaged as error:
            raise RecordError(
                f"The checkpoint is damaged: {error}. 'trainctl download' can fetch an older one."
            ) from None
        if path.is_symlink():
            raise UsageError(f"{quoted(shown(file.path))} is a link to {quoted(path.readlink())}. Name that file.")
        with path.open("rb") as opened:
            run.store.bucket.upload(key, opened, file.size)


def set_alias(model: Model, alias: str) -> Model:
    """The version that had the alias loses it."""
    _check_alias(alias)
    model.store.put_alias(alias, Alias(model.version.number, time.time(), owner()))
    return dataclasses.replace(model, aliases=sorted({*model.aliases, alias}))


def remove_alias(model: Model, alias: str) -> Model:
    if alias not in model.store.aliases():
        raise UsageError(f"{model.version.name} has no alias {quoted(alias)}. 'trainctl model ls' shows them.")
    model.store.delete_alias(alias)
    return dataclasses.replace(model, aliases=[other for other in model.aliases if other != alias])


def files_of(model: Model) -> dict[str, Item]:
    version = model.version
    stored = model.cloud.bucket.items(version.folder)
    present = {keys.unescape(item.key.removeprefix(f"{version.folder}/")): item for item in stored}
    files = {}
    for file in version.files:
        if not (item := present.get(file.path)) or item.size != file.size or not is_inside(file.path):
            raise RecordError(f"{model.label} is damaged: {file.path} is not as registered. Use another version.")
        files[file.path] = item
    return files
