"""This node's offers in one attempt: copy what is whole, upload it, and say what else has changed."""

import contextlib
import json
import logging
import math
import os
import secrets
import shutil
import tempfile
import threading
import time
from collections.abc import Callable
from dataclasses import dataclass, replace
from pathlib import Path

from trainctl.agent.checkpoints.files import Files, is_library, looks_cut_off, scan
from trainctl.agent.checkpoints.folder import CheckpointFolder
from trainctl.agent.checkpoints.watch import Ending, Watch
from trainctl.agent.command import Command
from trainctl.agent.node import Node
from trainctl.errors import CloudError
from trainctl.records.checkpoints import Offer, SavedFile, blob_name, superseded
from trainctl.records.log import FINAL, Propose
from trainctl.sdk import contract
from trainctl.store.bucket import in_parallel
from trainctl.store.checkpoints import TRANSFERS, rules_of
from trainctl.store.patience import patiently

logger = logging.getLogger(__name__)

COPY_TRIES = 20


class _Overtaken(Exception):
    """The node is leaving, and its last offer matters more."""


@dataclass(frozen=True)
class _Taken:
    """An entry whose changed files are in the bucket."""

    files: Files
    written: tuple[SavedFile, ...]
    needs: list[str] | None = None


class Offers:
    def __init__(
        self,
        node: Node,
        folder: CheckpointFolder,
        command: Command,
        attempt: int,
        rank: int,
        step: Callable[[], int | None],
    ) -> None:
        self._node, self._folder, self._command = node, folder, command
        self._attempt, self._rank, self._step = attempt, rank, step
        self._top, self._timings = node.checkpoint_dir, node.job.timings
        self._restored: dict[str, Files] = {}
        for path, (signature, file) in folder.held.items():
            self._restored.setdefault(file.entry, {})[path] = signature
        self._watch = Watch(self._timings.settle, self._restored)
        self._taken: dict[str, _Taken] = {}
        self._cut_off: dict[str, Files] = {}
        self._had = {name for name, files in self._restored.items() if not is_library(name, files)}
        self._watch_lock, self._offer_lock = threading.Lock(), threading.Lock()
        self._over = threading.Event()
        self._offered_at = -math.inf
        self.has_news = False
        self.saved_step: int | None = None

    def watch(self) -> None:
        """Returns when the command has ended."""
        pause = 0.0
        while not self._over.wait(max(self._timings.poll, 20 * pause)):
            began = time.monotonic()
            entries, ripe = self._look()
            newest = self._library(entries, math.inf)
            pause = time.monotonic() - began
            due = not self._offer_lock.locked() and began - self._offered_at >= self._timings.publish
            self.saved_step = max((contract.step_of(name) or 0 for name in newest), default=None)
            self.has_news = due and bool(self._changed(ripe | newest))
            if self.has_news:
                self._node.wake()
            if self._command.signalled and newest and not self._offer_lock.locked():
                with self._offer_lock, contextlib.suppress(OSError, CloudError):  # while the ranks are exiting
                    self._take(self._changed(newest), FINAL, lambda: True)

    def signalling(self) -> None:
        self._look()
        with self._watch_lock:
            self._watch.signalling()

    def offer(self, proposal: Propose) -> None:
        """Goes on through an outage, until it has succeeded or the command has ended."""
        self.has_news = False
        with self._offer_lock:
            while not self._over.is_set():
                try:
                    entries = self._take_running(proposal)
                    self._node.metrics.flush(patience=0)  # so that no point before the checkpoint is lost with the node
                    self._folder.store.put_offer(self._attempt, proposal.round, self._rank, self._described(entries))
                    break
                except (OSError, CloudError, _Overtaken) as error:
                    logger.warning("%r", error)
                    self._over.wait(self._timings.heartbeat)
            self._offered_at, self.has_news = time.monotonic(), False
        self._node.wake()

    def stop_watching(self) -> None:
        self._over.set()

    def finish(self, ending: Ending) -> str | None:
        """Makes the final offer, and returns the error if that fails."""
        with self._offer_lock:
            try:
                patiently(self._timings.upload_patience)(self._finish, ending)
            except (OSError, CloudError) as error:
                return f"The checkpoint folder could not be saved. {error}"
        return None

    def _finish(self, ending: Ending) -> None:
        entries = scan(self._top)
        self._take(self._changed(self._library(entries, math.inf)), FINAL, lambda: True)
        with self._watch_lock:
            whole = self._watch.whole_at_end(self._scripts(entries), ending)
        self._take(self._changed(whole), FINAL, lambda: True)
        offer = self._described(entries)
        for name in offer.busy:
            self._node.logs.say(
                f"'{name}' was being written when the job ended, so it is not published.", self._attempt
            )
        if offer != Offer(step=offer.step):
            self._folder.store.put_offer(self._attempt, FINAL, self._rank, offer)

    def _look(self) -> tuple[dict[str, Files], dict[str, Files]]:
        """Every entry, and those of the script's that seem whole."""
        with self._watch_lock:
            scripts = self._scripts(entries := scan(self._top))
            opened: set[str] = set()
            if self._watch.is_unsettled(scripts):
                top = os.path.join(self._top.resolve(), "")
                opened = {
                    path[len(top) :].partition("/")[0] for path in self._command.writing() if path.startswith(top)
                }
            if not self._command.is_healthy():  # what was open while the job was well must not be forgotten
                return entries, {}
            return entries, self._watch.look(scripts, opened, time.monotonic())

    def _scripts(self, entries: dict[str, Files]) -> dict[str, Files]:
        return {name: files for name, files in entries.items() if not is_library(name, files)}

    def _library(self, entries: dict[str, Files], up_to: float) -> dict[str, Files]:
        """Only the newest, which makes the others needless."""
        steps = {contract.step_of(name) or 0: name for name, files in entries.items() if is_library(name, files)}
        return {steps[step]: entries[steps[step]] for step in sorted(step for step in steps if step <= up_to)[-1:]}

    def _changed(self, entries: dict[str, Files]) -> dict[str, Files]:
        known = self._restored | {name: taken.files for name, taken in self._taken.copy().items()}
        needless = superseded(self._scripts(entries), rules_of(self._node.job))
        return {
            name: files
            for name, files in entries.items()
            if files not in (known.get(name), self._cut_off.get(name)) and name not in needless
        }

    def _take_running(self, proposal: Propose) -> dict[str, Files]:
        """Returns the entries as they were when they were copied."""

        def is_still_healthy() -> bool:
            return not self._over.wait(self._timings.poll) and self._command.is_healthy()

        entries, ripe = self._look()
        self._take(self._changed(self._library(entries, proposal.step or -1)), proposal.round, lambda: True)
        seen = dict(entries)
        waiting = set(self._changed(self._scripts(entries)))
        for tries in range(COPY_TRIES):  # a file that is rewritten every second is closed only now and then
            if tries:
                self._over.wait(self._timings.poll / 4)
            entries, ripe = self._look()
            wanted = {name: files for name, files in self._changed(ripe).items() if name in waiting}
            for name in self._take(wanted, proposal.round, is_still_healthy):
                waiting.discard(name)
                seen[name] = wanted[name]
            if not (waiting := waiting & entries.keys()):
                break
        return seen

    def _take(self, entries: dict[str, Files], round_number: int, confirm: Callable[[], bool]) -> list[str]:
        """Uploads those that do not change while they are copied, and returns their names."""
        if not entries:
            return []
        with tempfile.TemporaryDirectory(dir=self._node.folder, prefix="offer-") as scratch:
            copied = [name for name, files in entries.items() if self._copy(name, files, Path(scratch))]
            now = scan(self._top)
            steady = [name for name in copied if now.get(name) == entries[name] or is_library(name, entries[name])]
            if not steady or not confirm():
                return []
            for name in steady:
                self._taken[name] = self._upload(name, entries[name], Path(scratch), round_number)
            return steady

    def _new_files(self, name: str, files: Files) -> list[str]:
        return [path for path in files if files[path] != self._restored.get(name, {}).get(path)]

    def _earlier(self, name: str, files: Files) -> dict[str, SavedFile]:
        taken = self._taken.get(name) or _Taken({}, ())
        return {file.path: file for file in taken.written if taken.files[file.path] == files.get(file.path)}

    def _copy(self, name: str, files: Files, scratch: Path) -> bool:
        try:
            for path in set(self._new_files(name, files)) - self._earlier(name, files).keys():
                (scratch / path).parent.mkdir(parents=True, exist_ok=True)
                if is_library(name, files):  # its files never change
                    os.link(self._top / path, scratch / path)
                    continue
                shutil.copy2(self._top / path, scratch / path, follow_symlinks=False)
                if not (scratch / path).is_symlink() and looks_cut_off(scratch / path):
                    self._cut_off[name] = files
                    return False
        except FileNotFoundError:
            return False
        return True

    def _upload(self, name: str, files: Files, scratch: Path, round_number: int) -> _Taken:
        def advance(count: int) -> None:
            if round_number != FINAL and self._over.is_set() and self._node.notice_file.exists():
                raise _Overtaken

        def upload(path: str) -> SavedFile:
            if path in earlier:
                return earlier[path]
            status = (copy := scratch / path).lstat()
            file = SavedFile(path, mode=status.st_mode & 0o777, modified_ns=files[path][2], rank=self._rank)
            if copy.is_symlink():
                target = os.readlink(copy)
                inside = Path(target).is_relative_to(self._top)  # the folder has another path on another node
                return replace(file, link=os.path.relpath(target, (self._top / path).parent) if inside else target)
            blob = blob_name(self._attempt, round_number, secrets.token_hex(8))
            return replace(
                file, blob=blob, size=status.st_size, sha256=self._folder.store.put_blob(blob, copy, advance)
            )

        earlier, needs = self._earlier(name, files), None
        if is_library(name, files):
            listed = json.loads((scratch / name / contract.INDEX).read_text())["files"]
            needs = [f"{name}/{path}" for path in (contract.INDEX, *listed)]
        written = tuple(in_parallel(upload, self._new_files(name, files), TRANSFERS))
        self._folder.held.update({file.path: (files[file.path], file) for file in written})
        return _Taken(files, written, needs)

    def _described(self, entries: dict[str, Files]) -> Offer:
        """A blob that an offer leaves out may be deleted, so this forgets it too."""
        scripts = self._scripts(entries)
        needless = superseded(scripts, rules_of(self._node.job))
        library = sorted(name for name, taken in self._taken.items() if taken.needs)[-2:]
        self._taken = {
            name: taken
            for name, taken in self._taken.items()
            if name in library or (name in scripts and name not in needless)
        }
        self._had |= self._taken.keys() - set(library)
        return Offer(
            written=tuple(file for taken in self._taken.values() for file in taken.written),
            deleted=tuple(path for name in self._taken for path in self._gone_from(name)),
            removed=tuple(sorted(self._had - entries.keys())),
            busy=tuple(sorted({*self._changed(scripts), *(n for n in scripts if scripts[n] == self._cut_off.get(n))})),
            needs={name: self._taken[name].needs or [] for name in library},
            step=self._step(),
        )

    def _gone_from(self, name: str) -> list[str]:
        return [
            path
            for path, (_, file) in self._folder.held.items()
            if file.entry == name and path not in self._taken[name].files
        ]
