"""What the Trainer and Lightning have in common during one training: when to save and stop, and where to resume."""

from __future__ import annotations

import os
import signal
import sys
import threading
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

from trainctl.sdk.callbacks import MARK
from trainctl.sdk.checkpointer import EXIT_CODE
from trainctl.sdk.hooks import folders, link, records
from trainctl.sdk.hooks.progress import progress

SAVE_SECONDS = 600
"""A script that has not saved for this long gets a save, since a node can vanish with no notice."""
TRAINING_PER_SAVE = 20
"""Such saves are also at least this many times as far apart as the last one took."""
EVALUATION_PATIENCE = 5
"""After a notice, an evaluation gets this many seconds to end before it is interrupted."""
_FRAMEWORKS = ("transformers", "lightning", "pytorch_lightning")


def is_asked_for(callbacks: list[Any]) -> bool:
    return any(hasattr(callback, MARK) for callback in callbacks)


def step_aside(cause: str) -> None:
    text = (
        f"{cause} So it does not save this trainer at a notice, or resume it. Name the script's folder in "
        "checkpoints.paths, and let the script resume from it. Set checkpoints.auto to false to end this warning."
    )
    link.warn("auto-checkpoints", text)


class Session:
    """Every rank makes the same calls, once the framework has connected them."""

    def __init__(self, framework: str, folder: str, limits: str, is_first_on_node: bool) -> None:
        from trainctl.sdk.ranks import Ranks

        self._framework, self._limits, self._is_first_on_node = framework, limits, is_first_on_node
        self.ranks = Ranks()
        nodes = set(self.ranks.exchange(link.settings().node_rank))
        self._is_alone = len(nodes) < link.settings().nodes
        mine = records.find_or_make(framework, folder, self._is_alone) if self.ranks.rank == 0 else None
        chosen = self.ranks.exchange(mine)[0]
        assert chosen
        self.record, self._has_successor = chosen
        self.resume_from = folders.restored_save(self.record)
        """trainctl has restored this save for the trainer."""
        if self.record.save and not self.resume_from:
            self._tell(f"the save '{self.record.save}' of {framework} is gone, so it cannot resume from it.")
            link.warn("save-gone", f"The script has deleted its newest save, '{self.record.save}', so it was not used.")
            self.record.save = None
        self.has_finished = bool(self.resume_from) and self.record.finished == limits
        if is_first_on_node:
            folders.put_back(self.record)
        self._wait_for_all()
        self._restored = self.ranks.exchange(folders.contents(self.record) if self.ranks.rank == 0 else [])[0]
        self._signalled = self._stopping = self._is_due = False
        self._stopping_since, self._polls = 0.0, 0
        self._saved_at, self._save_seconds = time.monotonic(), 0.0
        self._handlers: tuple[Any, Any] | None = None

    def keep(self, folder: str) -> None:
        if "://" not in folder:
            folders.keep(self.record, folder, self._is_alone)

    def is_usable(self, requested: str) -> bool:
        """Says whether a save that the script has chosen itself may be used. It may be another trial's."""
        if is_left_over := any(self.ranks.exchange(folders.is_left_over(requested))):
            self._tell(f"'{requested}' was left by an earlier trial or attempt, so training does not resume from it.")
        return not is_left_over

    def announce(self) -> None:
        if self.has_finished:
            self._tell(f"{self._framework} had finished at step {self.record.step}, so its result is loaded.")
        elif self.resume_from:
            self._tell(f"{self._framework} resumes from step {self.record.step}.")
        elif self.ranks.rank == 0 and link.claim("announcement"):
            self._tell(f"{self._framework} will save at a notice and resume by itself (checkpoints.auto).")

    def _tell(self, text: str) -> None:
        if self.ranks.rank == 0:
            link.say(text)

    def begin(self, step: int) -> None:
        if not self.resume_from:
            self.record.offset = progress.next_offset(step)
        if not self.has_finished:
            self.record.finished = None
        progress.begin(step, self.record.offset, self._is_first_on_node)
        progress.is_muted = self.has_finished

    def catch_signal(self, script_handler: Any) -> None:
        """Replaces the framework's handler, which does not make the ranks agree. The script's own is still called."""
        pid, package = os.getpid(), str(getattr(script_handler, "__module__", "")).partition(".")[0]

        def on_sigterm(number: int, frame: Any) -> None:
            if os.getpid() != pid:  # a forked helper, which its parent is ending
                signal.signal(number, signal.SIG_DFL)
                os.kill(os.getpid(), number)
            self._signalled = True
            if callable(script_handler) and package not in _FRAMEWORKS:
                script_handler(number, frame)

        if threading.current_thread() is threading.main_thread():
            signal.signal(signal.SIGTERM, on_sigterm)
            self._handlers = on_sigterm, script_handler

    def poll(self) -> None:
        """Call it once for each step. Ranks with quick steps ask each other at every second one, which costs less."""
        self._polls += 1
        if self.ranks.size > 1 and not self.ranks.is_slow and self._polls % 2 == 0:
            return
        self._agree(time.monotonic() - self._saved_at >= max(SAVE_SECONDS, TRAINING_PER_SAVE * self._save_seconds))

    def must_interrupt_evaluation(self) -> bool:
        """Call it once for each batch of an evaluation."""
        was_stopping = self._stopping
        is_late = was_stopping and time.monotonic() - self._stopping_since > EVALUATION_PATIENCE
        return self._agree(is_late) and was_stopping

    def _agree(self, is_due: bool) -> bool:
        is_stopping, is_due = self.ranks.agree(self._signalled and not self._stopping, is_due)
        if is_stopping and not self._stopping:
            self._stopping, self._stopping_since = True, time.monotonic()
        self._is_due = self._is_due or is_due
        return is_due

    def save_if_due(self, step: int, save: Callable[[], Path], again: bool = False) -> None:
        """Call it where the framework can resume. After a notice it saves and exits."""
        if self._stopping or self._is_due:
            self.save(step, save, again)
        if self._stopping:
            self._tell(f"{self._framework} has saved step {step}.")
            self._exit()

    def _exit(self) -> None:
        """The handler stays, since the notice may be another node's, and this node's signal may be still to come."""
        self._handlers = None
        (link.folder() / link.SAVED).touch()
        self._wait_for_all()
        sys.exit(EXIT_CODE)

    def save(self, step: int, save: Callable[[], Path], again: bool = False) -> None:
        """With `again`, it saves also a step that the framework has saved, because its state has moved on since."""
        self._is_due = False
        if again or not (self.record.save and self.record.step == step):
            began = time.monotonic()
            with progress.paused():
                self.note_save(save(), step, is_own=True)
            self._save_seconds = time.monotonic() - began

    def note_save(self, path: Path, step: int, is_own: bool = False) -> None:
        """Makes a save that the framework has written the one to resume from."""
        record = self.record
        replaced = records.located(record.save) if record.save and record.is_own else None
        record.save = os.path.join(records.portable(path.parent), path.name)
        record.step, record.is_own = step, is_own
        self._wait_for_all()
        if self._is_first_on_node:
            if replaced and replaced != records.located(record.save):
                folders.remove(replaced)
            folders.mirror(record, path)
        self.write_record()
        self._saved_at, self._is_due = time.monotonic(), False

    def note_weights(self, path: Path) -> None:
        """Keeps a save that training cannot resume from, but that the script may load as its best."""
        if self._is_first_on_node:
            folders.mirror(self.record, path)

    def _follow_deletions(self) -> None:
        """Every node was given the restored saves, and the framework deletes an old one only on the first."""
        gone = self.ranks.exchange([save for save in self._restored if not records.located(save).exists()])[0]
        self._restored = [save for save in self._restored if save not in gone]
        for save in gone if self._is_first_on_node else ():
            folders.remove_with_its_mirror(self.record, save)

    def write_record(self) -> None:
        self._follow_deletions()
        self._wait_for_all()
        if self.ranks.rank == 0:
            self.record.write()
        self._wait_for_all()  # a launcher may end this rank as soon as another has exited

    def finish(self) -> None:
        """Call it when the training has ended with a save of its last step. After a notice it exits."""
        if self.record.save and not self.has_finished:
            self.record.finished = self._limits
            self.write_record()
        progress.is_muted = self.has_finished and self._has_successor
        if any(self.ranks.exchange(self._signalled)):
            self._exit()

    def _wait_for_all(self) -> None:
        self.ranks.exchange(None)

    def close(self) -> None:
        if self._handlers and signal.getsignal(signal.SIGTERM) is self._handlers[0]:
            signal.signal(signal.SIGTERM, self._handlers[1] or signal.SIG_DFL)
        self.ranks.close()
