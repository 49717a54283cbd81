"""Finding and ending processes that have left their parent, their group and their session.

torchrun's workers do all three. What they keep is their environment, so a variable marks a family.
"""

import contextlib
import os
import stat
import subprocess
import sys
import time
from collections.abc import Callable, Iterable, Iterator

import psutil

KILL_PATIENCE = 10
UNMARKED_SECONDS = 5


def is_alive(process: psutil.Process) -> bool:
    try:
        return process.is_running() and process.status() != psutil.STATUS_ZOMBIE
    except psutil.Error:
        return False


def variables(process: psutil.Process) -> dict[str, str]:
    """Returns the environment that the process was started with."""
    try:
        return process.environ()
    except (psutil.Error, OSError):
        return {}


def handled_signals(process: psutil.Process) -> set[int] | None:
    """Returns the signals that the process catches or ignores, or None on any system but Linux."""
    if sys.platform != "linux":
        return None
    mask = 0
    with contextlib.suppress(OSError), open(f"/proc/{process.pid}/status", "rb") as status:
        for line in status:
            if line.startswith((b"SigCgt:", b"SigIgn:")):
                mask |= int(line.split()[1], 16)
    return {number for number in range(1, 65) if mask >> (number - 1) & 1}


def pipes(process: psutil.Process) -> dict[int, int]:
    """Returns the inode of each pipe that the process has open, by file descriptor. Only Linux reports them."""
    inodes = {}
    with contextlib.suppress(OSError), os.scandir(f"/proc/{process.pid}/fd") as descriptors:
        for descriptor in descriptors:
            with contextlib.suppress(OSError):
                if stat.S_ISFIFO((status := descriptor.stat()).st_mode):
                    inodes[int(descriptor.name)] = status.st_ino
    return inodes


class Family:
    """Finds the marked processes repeatedly. A process without the mark is skipped for the next few seconds."""

    def __init__(self, name: str, value: str) -> None:
        self._name, self._value = name, value
        self._unmarked: set[int] = set()
        self._unmarked_once: set[int] = set()
        self._renewed = time.monotonic()

    def members(self) -> set[psutil.Process]:
        if time.monotonic() - self._renewed > UNMARKED_SECONDS:  # a pid may have been reused
            self._unmarked, self._renewed = set(), time.monotonic()
        pids = set(psutil.pids()) - self._unmarked
        members = _marked_among(pids, self._name, self._value)
        # A process that is just starting may show no environment, so it is asked twice.
        others = pids - {process.pid for process in members}
        self._unmarked, self._unmarked_once = self._unmarked | (others & self._unmarked_once), others
        return members


def marked(name: str, value: str) -> set[psutil.Process]:
    """Returns the processes that were started with this variable, and their descendants, but never the caller."""
    return _marked_among(psutil.pids(), name, value)


def _marked_among(pids: Iterable[int], name: str, value: str) -> set[psutil.Process]:
    everyone = list(_snapshot(pids))
    pending = [process for process in everyone if variables(process).get(name) == value]
    if not pending:
        return set()
    children: dict[int, list[psutil.Process]] = {}
    for process in everyone:
        with contextlib.suppress(psutil.Error):
            children.setdefault(process.ppid(), []).append(process)
    family: set[psutil.Process] = set()
    while pending:
        process = pending.pop()
        if process not in family:
            family.add(process)
            pending += children.get(process.pid, [])
    return {process for process in family if process.pid != os.getpid()}


def _snapshot(pids: Iterable[int]) -> Iterator[psutil.Process]:
    # Not psutil.process_iter: its cache is shared between threads and outlives a reused pid.
    for pid in pids:
        with contextlib.suppress(psutil.Error):
            yield psutil.Process(pid)


def send(processes: Iterable[psutil.Process], signal: int) -> list[psutil.Process]:
    """Signals each process, and returns those that could be signalled."""
    reached = []
    for process in processes:
        with contextlib.suppress(psutil.Error):
            process.send_signal(signal)
            reached.append(process)
    return reached


def kill_all(find: Callable[[], Iterable[psutil.Process]]) -> None:
    """Kills what `find` returns, again and again: a dying process may have just started another.

    The oldest go first, so that a shell does not act on its child's death.
    """
    give_up = time.monotonic() + KILL_PATIENCE
    while send(sorted(filter(is_alive, find()), key=_age), 9) and time.monotonic() < give_up:
        time.sleep(0.01)


def _age(process: psutil.Process) -> tuple[float, int]:
    try:
        return process.create_time(), process.pid
    except psutil.Error:
        return 0, process.pid


def kill_marked(name: str, value: str) -> None:
    kill_all(lambda: marked(name, value))


@contextlib.contextmanager
def dying_with_caller(name: str, value: str) -> Iterator[None]:
    """Kills the marked processes when the block ends, even if the caller is killed with SIGKILL.

    A guard process waits for the end of a pipe that only the caller holds open.
    """
    command = [sys.executable, "-m", __name__, name, value]
    with subprocess.Popen(command, stdin=subprocess.PIPE, cwd="/", start_new_session=True):
        yield


if __name__ == "__main__":
    sys.stdin.read()
    kill_marked(sys.argv[1], sys.argv[2])
