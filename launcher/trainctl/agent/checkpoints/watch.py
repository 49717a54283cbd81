"""Watches the checkpoint folders while the job runs, and checks what it left when it has ended."""

import threading
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Protocol

from trainctl.agent.checkpoints.changes import ChangeTracker
from trainctl.agent.checkpoints.files import FolderScan, Versions, is_marker, is_temporary
from trainctl.agent.checkpoints.folder import CheckpointFolder
from trainctl.agent.checkpoints.pauses import PauseFinder, QuietSpan
from trainctl.agent.commands.ending import Ending
from trainctl.agent.data.file_formats import is_empty_model, looks_cut_off
from trainctl.records.checkpoints import library_entries, shown
from trainctl.records.job import Job
from trainctl.records.save_names import ends_with_trainer_record
from trainctl.sdk import contract

LEAST_SHARE, SLACK_BYTES = 0.9, 1024
"""A model keeps its size from save to save. After a crash, one that has less than this share was cut off."""


class Processes(Protocol):
    """The part of `Command` that tells what the job is doing."""

    @property
    def signalled(self) -> bool: ...

    def writing(self) -> dict[str, bool]: ...

    def is_healthy(self) -> bool: ...


@dataclass(frozen=True)
class View:
    """The state of the checkpoint folders at one scan."""

    span: QuietSpan
    scripts: Versions
    """These are the script's own files, without its logs and temporary files."""
    temporary: Versions
    logs: Versions
    library: dict[str, Versions]
    """These are the checkpoints of `trainctl.Checkpointer`, by name."""
    removed_folders: dict[str, float]
    newest: frozenset[str]
    began: float
    unfinished: frozenset[str]
    """These files are open for writing, or mark a save as incomplete."""
    errors: list[OSError]
    step: int | None = None
    has_deleted_save: bool = False
    has_rewritten: bool = False


class Watch:
    def __init__(
        self,
        job: Job,
        folder: CheckpointFolder,
        processes: Processes,
        step: Callable[[], int | None],
        clock: Callable[[], float],
    ) -> None:
        self._job, self._roots, self._processes, self._step, self._clock = job, folder.roots, processes, step, clock
        self._initial, timings = folder.listing, job.timings
        self._changes = ChangeTracker(self._roots.locate, timings.settle, self._initial.files, folder.logs)
        self._pauses = PauseFinder(timings.settle, timings.publish, clock())
        self._lock = threading.Lock()
        self._folders, self._removed = self._initial.folders, dict[str, float]()
        self._library = library_entries(self._initial.files)
        """The names of the library's checkpoints stay the library's, also while it deletes one."""
        self._open: dict[str, bool] = {}
        self._open_at_kill: frozenset[str] = frozenset()
        self._was_between_saves = True
        self.view = self._view_of(self._initial)
        self._last_healthy = self.last_pause = self.view

    def look(self) -> View:
        with self._lock:
            listing, before = self._roots.list(), self.view
            self._library |= library_entries(listing.files)
            own = {path: version for path, version in listing.files.items() if self._is_scripts(path)}
            others = {path: version for path, version in own.items() if path not in before.logs}
            has_changed = others != before.scripts | before.temporary
            if has_changed or before.unfinished:  # listing open files is costly, so a growing log is no reason to
                self._open = self._roots.paths_of(self._processes.writing())
            now = self._clock()
            changes = self._changes.update(own, self._open, now)
            has_new_folders = self._note_folders(listing, now)
            view = self._view_of(listing)
            has_lost_files = not (before.scripts | before.temporary).keys() <= own.keys()
            self._pauses.forget(view.logs.keys() - before.logs.keys())
            is_healthy = self._processes.is_healthy()
            if changes or has_new_folders or has_lost_files or view.unfinished or before.unfinished:
                saves = (path for path in changes if path in view.scripts and not is_marker(path, own[path]))
                saved = {path: changes[path] for path in saves}
                self._pauses.note_activity(saved, view.scripts, now)
            if not view.unfinished:  # a script may be so quick that every scan sees a change
                self._pauses.note_quiet(now, is_healthy)
            pauses = self._pauses
            step = before.step if pauses.span is before.span else view.step
            self.view = replace(
                view,
                span=pauses.span,
                newest=frozenset(pauses.newest),
                began=pauses.began,
                step=step,
                has_deleted_save=pauses.has_deleted_save,
                has_rewritten=pauses.has_rewritten,
            )
            if is_healthy:
                self._last_healthy, self._was_between_saves = self.view, pauses.is_between_saves
            if pauses.span.quiet is not None:
                self.last_pause = self.view
            return self.view

    @property
    def gap(self) -> float:
        return self._pauses.gap

    def binary_logs(self) -> set[str]:
        with self._lock:
            return self._changes.binary_logs

    def note_kill(self) -> None:
        """Records which files are open. Call it just before the job is killed at the end of its grace."""
        self._open_at_kill = self.look().unfinished

    def is_deliberate(self, view: View, ending: Ending) -> bool:
        """Says whether the job was between saves when it was signalled, then saved, and then exited by itself."""
        is_tidy = view.temporary.items() <= self._last_healthy.temporary.items()
        return ending is Ending.SAVED or (ending is Ending.HANDLED and self._was_between_saves and is_tidy)

    def fault(self, view: View, ending: Ending) -> str | None:
        """Returns the reason, if any, why the files that an interrupted job has left cannot be complete."""
        healthy, paused = self._last_healthy, self.last_pause.scripts
        if view.unfinished:
            return f"'{shown(min(view.unfinished))}' marks it as incomplete"
        if ending is Ending.SAVED:
            return self.cut_off(view)
        for path, version in sorted(view.scripts.items() - paused.items()):
            was_open, is_as_seen = path in healthy.unfinished, healthy.scripts.get(path) == version
            has_shrunk = path in paused and version.size < paused[path].size
            # A killed writer leaves a closed file, so only an earlier scan can show that it had finished.
            is_unseen = ending is Ending.DIED and not is_as_seen
            if path in self._open_at_kill or is_unseen or (was_open and (is_as_seen or has_shrunk)):
                return f"'{shown(path)}' was still being written"
            if self.is_deliberate(view, ending):
                continue
            if is_empty_model(path, version.size) and path not in paused:
                return f"'{shown(path)}' is empty"
            if has_shrunk and version.size + SLACK_BYTES < LEAST_SHARE * paused[path].size:
                return f"'{shown(path)}' is much shorter than it was"
        is_vouched_for = ends_with_trainer_record({path: version.modified_ns for path, version in view.scripts.items()})
        if self._pauses.is_mid_save and not (is_vouched_for or self.is_deliberate(view, ending)):
            return "only some of the files that the script saves together are new"
        return self.cut_off(view)

    def cut_off(self, view: View) -> str | None:
        """Says which file of the newest save is truncated, if any."""
        for path in sorted(view.newest & view.scripts.keys()):
            location = self._roots.locate(path)
            if not location.is_symlink() and looks_cut_off(location):
                return f"'{shown(path)}' lacks its end"
        return None

    def _note_folders(self, listing: FolderScan, now: float) -> bool:
        """Says whether the script has made or removed a folder."""
        before, folders = (set(filter(self._is_scripts, paths)) for paths in (self._folders, listing.folders))
        self._folders, gone = listing.folders, before - folders
        if gone or folders - before:
            self._removed = {folder: at for folder, at in self._removed.items() if folder not in folders}
            self._removed |= {folder: now for folder in gone if folder.rpartition("/")[0] not in gone}
        return bool(gone or folders - before)

    def _is_scripts(self, path: str) -> bool:
        return not path.startswith(contract.SAVING) and path.partition("/")[0] not in self._library

    def _view_of(self, listing: FolderScan) -> View:
        entries, logs = library_entries(listing.files), self._changes.logs
        view = View(self._pauses.span, {}, {}, {}, {}, self._removed, frozenset(), 0, frozenset(), listing.errors)
        markers = set()
        for path, version in listing.files.items():
            if (entry := path.partition("/")[0]) in entries:
                view.library.setdefault(entry, {})[path] = version
            elif path in logs:
                view.logs[path] = version
            elif self._is_scripts(path):
                (view.temporary if is_temporary(path, self._job.checkpoint_paths) else view.scripts)[path] = version
                if is_marker(path, version) and self._initial.files.get(path) != version:
                    markers.add(path)
        is_open = (path for path in self._open if path in view.scripts or path in view.temporary)
        return replace(view, unfinished=frozenset((*markers, *is_open)), step=self._step())
