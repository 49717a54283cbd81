"""Keeps the bucket's copy of this node's outputs up to date, without ever replacing a whole file by a torn one."""

import logging
import os
import threading
import time
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path

from trainctl.agent.commands.ending import Ending
from trainctl.agent.data.file_formats import MODEL_SUFFIXES
from trainctl.agent.data.live_files import Overtaken, Signature
from trainctl.agent.data.outputs.files import OutputFiles, is_within, list_outputs
from trainctl.agent.data.outputs.mirror import OutputCopier
from trainctl.agent.data.outputs.restore import restore_outputs
from trainctl.agent.data.outputs.uploads import OutputUploader, Sent, resuming
from trainctl.agent.data.outputs.wholeness import Changed, WholenessCheck
from trainctl.agent.node import Node
from trainctl.agent.telemetry.warnings import listed
from trainctl.errors import StorageError
from trainctl.records.checkpoints import folders_of
from trainctl.store.bucket import in_parallel
from trainctl.store.outputs import OutputFolder, Places
from trainctl.system.retries import retry_for

logger = logging.getLogger(__name__)

FAILED_SYNCS = 3
"""This many failed syncs in a row cause a warning."""


class OutputSync:
    def __init__(self, node: Node) -> None:
        self._node = node
        self._mirror = OutputCopier(node) if node.job.copy_to else None
        self._lock = threading.Lock()
        self._sent: dict[str, Sent] = {}
        self._torn: dict[str, Signature] = {}
        """An interruption has left these files unfinished on the disk."""
        self._overtaken: set[str] = set()
        self._begin(0, 0)

    def begin(self, attempt: int, rank: int) -> None:
        """Makes the disk hold the newest whole outputs of this rank. Call it before the command starts."""
        node = self._node
        with self._lock:
            has_them = (self._attempt, self._rank) == (attempt - 1, rank)
            sent = {name: replace(file, parts=(), has_earlier=True) for name, file in self._sent.items() if has_them}
            if attempt > 1 and (self._torn or not has_them):
                patience = max(node.job.timings.upload_patience, node.job.timings.input_patience)
                sent |= retry_for(patience)(restore_outputs, node, attempt, rank, self._torn if has_them else None)
            self._sent = sent
            self._begin(attempt, rank)

    def _begin(self, attempt: int, rank: int) -> None:
        node = self._node
        self._attempt, self._rank, self._places = attempt, rank, Places(())
        self._uploader = OutputUploader(OutputFolder.of(node.run, attempt, node.id), node.folder)
        self._wholeness = WholenessCheck(node.job.timings)

    def note_writing(self, writing: Callable[[], dict[str, bool]]) -> None:
        """Records which files are open. Call it just before the job is signalled or killed."""
        now = time.time()
        self._wholeness.note_writing(writing(), now)

    def keep_syncing(self, until: threading.Event, writing: Callable[[], dict[str, bool] | None]) -> None:
        """`writing` returns None while the job is unhealthy, as a file that a dead process has left seems closed."""
        failures = 0
        while not until.wait(self._node.job.timings.sync_outputs):
            try:
                with self._lock:
                    if not until.is_set():  # the folders may be the next trial's by now
                        self.sync(writing)
                failures = 0
            except (OSError, StorageError) as error:
                logger.warning("%s", error)
                if (failures := failures + 1) == FAILED_SYNCS:
                    text = f"For a time, node {self._rank} could not save its outputs. {_explained(error)}"
                    self._node.warnings.warn("outputs-failed", text)

    def finish(self, ending: Ending) -> str | None:
        """Syncs for the last time in an attempt, and returns the error if any file was not saved."""
        node = self._node
        try:
            with self._lock:
                listing = retry_for(node.job.timings.upload_patience)(lambda: self._sync(list_outputs(node), ending))
        except (OSError, StorageError) as error:
            return _explained(error)
        self._report(listing, ending)
        return None

    def sync(self, writing: Callable[[], dict[str, bool] | None]) -> None:
        listing, now = list_outputs(self._node), time.time()
        if any(map(self._has_changed, listing.files.items())):  # asking which files are open is costly
            if (opened := writing()) is None:
                return
            self._wholeness.note_writing(opened, now)
        self._sync(listing, None)

    def _has_changed(self, item: tuple[str, Path]) -> bool:
        try:
            return not (sent := self._sent.get(item[0])) or not sent.is_current(item[1].stat())
        except OSError:
            return True

    def _sync(self, listing: OutputFiles, ending: Ending | None) -> OutputFiles:
        """Saves all that it can before it raises. `ending` is None while the job runs."""
        files, node = listing.files, self._node
        gone = self._sent.keys() - files.keys()
        folders = {folder for name in files for folder in folders_of(name)} if gone else set()
        # A folder bucket cannot hold a file and a folder of one name. Other deletions wait until
        # the new files are safe, since a script that keeps its newest model deletes the one before.
        for name in [name for name in gone if name in folders or not files.keys().isdisjoint(folders_of(name))]:
            self._delete(name)
        self._note_places(files)
        changed = [name for name, _ in filter(self._has_changed, files.items())]
        results = in_parallel(lambda name: self._try_to_send(name, files[name], ending), changed)
        errors = listing.errors + list(filter(None, results))
        if self._mirror:
            errors += self._mirror.update(self._sent, files, self._rank, final=ending is not None)
        if errors:
            raise errors[0]
        if ending is Ending.SUCCEEDED or self._sent.keys() >= set(changed):
            for name in self._sent.keys() - files.keys():
                # A reset to a restore point removes files from `checkpoints.paths`, and that is not the script's wish.
                if ending is Ending.SUCCEEDED or not is_within(name, node.job.checkpoint_paths):
                    self._delete(name)
        return listing

    def _try_to_send(self, name: str, path: Path, ending: Ending | None) -> Exception | None:
        try:
            self._send(name, path, ending)
        except FileNotFoundError:
            pass
        except Overtaken:
            self._overtaken.add(name)
            if ending is not None:
                return StorageError(f"Something outside the job keeps writing to {path}.")
        except (OSError, StorageError) as error:
            return error
        return None

    def _send(self, name: str, path: Path, ending: Ending | None) -> None:
        """Uploads one output, unless it is incomplete."""
        sent, wholeness = self._sent.get(name), self._wholeness
        with path.open("rb") as file:
            status = os.fstat(file.fileno())
            if self._torn.get(name) == (version := Signature.of(status)) and (sent or ending is not Ending.SUCCEEDED):
                return
            reader = resuming(file, version, sent)
            changed = Changed(name, path, status, sent.version.size if sent else None, reader is not None)
            if ending is None and not wholeness.is_whole_while_running(changed):
                return
            if ending is not None and not wholeness.is_whole_at_end(changed, ending):
                self._torn[name] = version
                return
            self._torn.pop(name, None)
            if sent and reader:
                self._sent[name] = self._uploader.append(name, file, status, reader, sent)
                return
            if sent and len(sent.parts) > 1:  # if the upload fails, the bucket is left with the first part alone
                self._sent[name] = replace(sent, sha256="")
            copy_first = ending is None and name in self._overtaken
            self._sent[name] = self._uploader.replace(name, file, status, sent, wholeness.grows(changed), copy_first)
        if ending is None and (name.endswith(MODEL_SUFFIXES) or (sent and is_within(name, self._node.job.outputs))):
            self._node.warn_if_no_restore_point(f"saves '{name}' among its outputs")

    def _note_places(self, files: dict[str, Path]) -> None:
        node = self._node
        listed_too = (name for name in files if node.job.outputs and is_within(name, node.job.outputs))
        places = Places(tuple(sorted(name for name in listed_too if files[name].is_relative_to(node.output_dir))))
        if places != self._places:
            self._uploader.folder.put_places(places)
            self._places = places

    def _delete(self, name: str) -> None:
        self._uploader.delete(name, self._sent[name])
        del self._sent[name]

    def _report(self, listing: OutputFiles, ending: Ending) -> None:
        node, warn = self._node, self._node.warnings.warn
        self._torn = {name: version for name, version in self._torn.items() if name in listing.files}
        if torn := sorted(self._torn if ending is not Ending.SUCCEEDED else self._torn.keys() & self._sent.keys()):
            text = f"Attempt {self._attempt} ended while it was writing {listed(torn)}."
            warn(f"torn-{self._attempt}", f"{text} The last whole version is kept, if there was one.")
        if listing.others:
            text = f"Only files are kept as outputs, so the run is without {listed(sorted(listing.others))}."
            warn("not-a-file", f"{text} A link to a folder is not followed: copy the folder, or list it in outputs.")
        if listing.shadowed:
            text = f"{listed(sorted(listing.shadowed))}: the workdir's file was not kept"
            warn("shadowed", f"{text}, because $TRAINCTL_OUTPUT_DIR has one of the same name. Rename one of them.")
        if ending is Ending.SUCCEEDED and self._rank == 0:
            for number, path in enumerate(node.job.outputs):
                if not any(is_within(name, (path,)) for name in listing.files):
                    text = f"'{path}' is listed in outputs, but the job left no file there. Check its spelling."
                    warn(f"no-output-{number}", text, unless_output=path)


def _explained(error: Exception) -> str:
    return f"Cannot read {error.filename}: {error.strerror}." if isinstance(error, OSError) else str(error)
