"""One of the user's commands, with every process that it starts."""

import contextlib
import math
import os
import secrets
import select
import signal
import subprocess
import threading
import time
from collections import deque
from collections.abc import Callable, Iterable
from typing import IO

import psutil

from trainctl.agent.commands.lines import LineSplitter, TracebackFinder
from trainctl.agent.commands.process_tree import workers
from trainctl.agent.commands.shutdown import Shutdown
from trainctl.system import processes

MARKER = "TRAINCTL_COMMAND"
LINES_REMEMBERED = 200
DRAIN_PATIENCE = 2
SHUTDOWN_POLL, EXIT_POLL = 0.01, 0.05
TORCHRUN_GRACE = 35
"""After a worker has died, torchrun may take this long to end the others and exit."""


class Command:
    def __init__(
        self,
        start: Callable[[dict[str, str]], tuple["subprocess.Popen[bytes]", IO[bytes]]],
        on_lines: Callable[[list[str]], None],
        hidden: Iterable[str],
    ) -> None:
        """`start` is given variables that the command must have, and returns its process and its output."""
        self._splitter, self._relayed = LineSplitter(hidden := list(hidden)), LineSplitter(hidden)
        self._mark = secrets.token_hex(8)
        self._family = processes.Family(MARKER, self._mark)
        self._on_lines = on_lines
        self._shutdown: Shutdown | None = None
        self._lock = threading.Lock()
        self._kill_at: float | None = None
        self.signalled_at: float | None = None
        self._exited = False
        self._linger: Callable[[], bool] = lambda: False
        self._workers: set[psutil.Process] = set()
        self._worker_died = -math.inf
        self.caught = False
        """This is true if a training process catches or ignores SIGTERM, or polls for the notice file."""
        self.killed = False
        self.tracebacks = TracebackFinder()
        self._drained = threading.Event()
        self.recent_lines: deque[str] = deque(maxlen=LINES_REMEMBERED)
        self._process, self._output = start({MARKER: self._mark})
        threading.Thread(target=self._read, daemon=True).start()

    @property
    def signalled(self) -> bool:
        return self._kill_at is not None

    def signal(self, grace: float, linger: Callable[[], bool] = lambda: False) -> None:
        """Tells the training processes to stop, once. `wait` kills them when the grace is over and `linger` says no."""
        with self._lock:
            if self._exited:
                return
            first, kill_at = self._kill_at is None, time.monotonic() + grace
            self._kill_at, self._linger = min(kill_at, self._kill_at or kill_at), linger
            self.signalled_at = self.signalled_at or time.time()
            if grace == 0:
                self.killed = True
                self._shutdown = None
                self.kill()
            elif first:
                self._shutdown = Shutdown(self.family, self._process.pid, self._relay)
                self.caught = self._shutdown.caught

    def family(self) -> set[psutil.Process]:
        return processes.marked(MARKER, self._mark)

    def masked(self, lines: list[str]) -> list[str]:
        """Hides the secrets in text that does not come through the command's output."""
        return list(map(self._splitter.masked, lines))

    def writing(self) -> dict[str, bool]:
        """Returns the files that the command has open for writing. True marks one that is appended or printed to."""
        paths: dict[str, bool] = {}
        self._workers |= workers(family := self._family.members())
        for process in family:
            with contextlib.suppress(psutil.Error):
                for file in process.open_files():
                    if (mode := getattr(file, "mode", "w")) != "r":  # only Linux tells the mode
                        paths[file.path] = paths.get(file.path, False) or mode.startswith("a") or file.fd == 2
        return paths

    def is_healthy(self) -> bool:
        """Says whether the command is running, with no signal sent and no worker that has died recently."""
        if dead := {worker for worker in self._workers if not processes.is_alive(worker)}:
            self._workers, self._worker_died = self._workers - dead, time.monotonic()
        lately = time.monotonic() - self._worker_died < TORCHRUN_GRACE
        return self._process.poll() is None and not self.signalled and not lately

    def wait(self) -> int:
        """Returns the exit code, as a shell gives it. After a signal, this also waits for the ranks to save."""
        while True:
            with self._lock:
                if self._shutdown and self._shutdown.advance():
                    self._shutdown = None
                    self.kill()
                if self._process.poll() is not None and not self._shutdown:
                    self._exited = True
                    return code if (code := self._process.returncode) >= 0 else 128 - code
                if self._shutdown and self._shutdown.is_saving and self._is_out_of_time():
                    self.killed = True
                    self._shutdown = None
                    self.kill()
            time.sleep(SHUTDOWN_POLL if self.signalled else EXIT_POLL)

    def _is_out_of_time(self) -> bool:
        return self._kill_at is not None and time.monotonic() >= self._kill_at and not self._linger()

    def kill(self) -> None:
        processes.kill_marked(MARKER, self._mark)
        with contextlib.suppress(OSError):  # this reaches orphans that dropped their environment
            os.killpg(self._process.pid, signal.SIGKILL)

    def drain(self) -> None:
        """Waits until what has been printed is passed on, but not for a daemon that keeps printing."""
        self._drained.wait(DRAIN_PATIENCE)

    def _read(self) -> None:
        splitter = self._splitter
        with self._output as pipe:
            while True:
                exited = self._exited
                if select.select([pipe], [], [], 0.2)[0]:
                    if not (data := os.read(pipe.fileno(), 2**16)):
                        break
                    self._emit(splitter.feed(data, time.monotonic()))
                elif exited:
                    self._emit(splitter.rest())
                    self._drained.set()
                else:
                    self._emit(splitter.feed(b"", time.monotonic()))
        self._emit(splitter.rest())
        self._drained.set()

    def _relay(self, data: bytes) -> None:
        self._emit(self._relayed.feed(data, time.monotonic()))

    def _emit(self, lines: list[str]) -> None:
        if lines:
            self.recent_lines.extend(lines)
            self.tracebacks.feed(lines)
            self._on_lines(lines)
