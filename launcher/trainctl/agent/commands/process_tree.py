"""A snapshot of a command's processes, with what each one is and how they are connected."""

import contextlib
import os
import re
import signal
from collections.abc import Iterable, Iterator
from functools import cached_property
from pathlib import Path

import psutil

from trainctl.agent.commands import programs
from trainctl.sdk import contract
from trainctl.system import processes

RANK_VARIABLES = ("LOCAL_RANK", "OMPI_COMM_WORLD_LOCAL_RANK", "MPI_LOCALRANKID")
LIGHTNING_VARIABLE = "PYTORCH_NVML_BASED_CUDA_CHECK"
"""Importing Lightning sets this, so the ranks that it starts have it from the beginning."""
MAX_SCRIPT_BYTES = 2**20

_PYTHON_HELPER = re.compile(r"multiprocessing\.(resource|semaphore)_tracker|compile_worker|torch_shm_manager")
_FILE_TEST = re.compile(rf"-[ef] +\"?\$\{{?{contract.NOTICE_FILE}")


class ProcessInfo:
    """One process of a command."""

    def __init__(self, process: psutil.Process) -> None:
        self.process = process
        self.parent_pid = process.ppid()
        self.argv = process.cmdline()
        self.name = programs.program_name(self.argv).removeprefix("-")
        self._title = process.name()
        self._signals = processes.handled_signals(process)
        self.parent: ProcessInfo | None = None
        self.children: list[ProcessInfo] = []

    def ancestors(self) -> Iterator["ProcessInfo"]:
        if self.parent:
            yield self.parent
            yield from self.parent.ancestors()

    def descendants(self) -> Iterator["ProcessInfo"]:
        for child in self.children:
            yield child
            yield from child.descendants()

    @cached_property
    def variables(self) -> dict[str, str]:
        return processes.variables(self.process)

    @cached_property
    def pipes(self) -> dict[int, int]:
        return processes.pipes(self.process)

    @property
    def output_pipes(self) -> set[int]:
        return {self.pipes[descriptor] for descriptor in (1, 2) if descriptor in self.pipes}

    @property
    def pipes_from_children(self) -> list[int]:
        """Returns the descriptors on which it reads its children's output. It has closed the ends that they write."""
        written = {pipe for child in self.children for pipe in child.output_pipes} - self.output_pipes
        return [descriptor for descriptor, pipe in self.pipes.items() if pipe in written]

    @property
    def local_rank(self) -> str | None:
        return next((self.variables[name] for name in RANK_VARIABLES if name in self.variables), None)

    @property
    def handles_sigterm(self) -> bool:
        """Says whether the process catches or ignores SIGTERM. If the system cannot tell, the answer is yes."""
        return self._signals is None or signal.SIGTERM in self._signals

    @property
    def is_shell(self) -> bool:
        return self.name in programs.SHELLS and not self.is_wrapper

    @property
    def is_wrapper(self) -> bool:
        """Says whether the process only passes on its command's output and exit code, as the MPI scripts do."""
        is_mpi_rank = len(self.argv) == 2 and self.argv[1].endswith("/mpi-rank.sh")
        return is_mpi_rank or self.name in programs.WRAPPERS or self._title.startswith("ssh")

    @property
    def is_spawned(self) -> bool:
        """Says whether `multiprocessing` has started it in a new interpreter."""
        return "--multiprocessing-fork" in self.argv

    @cached_property
    def is_helper(self) -> bool:
        """Says whether the process is known not to train, whatever it does with signals."""
        if self.name in programs.UTILITIES | programs.TOOLS or _PYTHON_HELPER.search(" ".join(self.argv)):
            return True
        return self._is_data_loader()

    def _is_data_loader(self) -> bool:
        """Older versions of torch give a DataLoader's worker no title, but it has a set of handlers of its own."""
        if self._title == "pt_data_worker":
            return True
        if not self.parent or not (self.is_spawned or self.argv == self.parent.argv):
            return False
        handled = self._signals or set()
        return {signal.SIGBUS, signal.SIGSEGV, signal.SIGFPE} <= handled and signal.SIGABRT not in handled

    @cached_property
    def is_launcher(self) -> bool:
        """Says whether the process has started rank 0. One that has started only the other ranks is rank 0 itself."""
        if self.name in programs.LAUNCHERS:
            return bool(self.children)  # a trainer that imports mpi4py starts an orted of its own, with no ranks
        if self.is_shell or self.is_wrapper:
            return False
        for child in self.children:
            if child.variables.get("TORCHELASTIC_RUN_ID") not in (None, self.variables.get("TORCHELASTIC_RUN_ID")):
                return True
            is_program = not (child.is_shell or child.is_helper or child.is_spawned)
            if is_program and child.local_rank == "0" and self.local_rank is None:
                return True
        return False

    @cached_property
    def may_train(self) -> bool:
        if self.is_shell or self.is_wrapper or self.is_helper:
            return False
        if self.name in programs.TASK_RUNNERS | programs.LAUNCHERS:
            return False
        if "multiprocessing.forkserver" in " ".join(self.argv) and self.parent and self.parent.argv != self.argv:
            return False
        return not any(member.is_launcher for member in (self, *self.descendants()))

    @cached_property
    def polls_notice_file(self) -> bool:
        """Says whether the notice file exists, and the process's arguments or script show that it looks for it."""
        path = self.variables.get(contract.NOTICE_FILE)
        if not path or not os.path.exists(path):
            return False
        texts = [*self.argv, *self._scripts()]
        if self.is_shell:  # one that only passes the path to a program is not waiting for the file
            return any(map(_FILE_TEST.search, texts))
        return any(path in text or contract.NOTICE_FILE in text for text in texts)

    @property
    def is_lightning_rank(self) -> bool:
        """Says whether Lightning's Trainer, and not Fabric, started it as a copy of rank 0. Both do so alike."""
        if not self.parent or self.is_spawned or self.local_rank in (None, self.parent.local_rank):
            return False
        return LIGHTNING_VARIABLE in self.variables and not any("Fabric(" in text for text in self._scripts())

    def _scripts(self) -> Iterator[str]:
        """Yields the text of the small files that the process's arguments name."""
        for argument in self.argv[1:]:
            for name in (argument.removeprefix("--file="), argument.replace(".", "/") + ".py"):
                with contextlib.suppress(OSError, psutil.Error):
                    path = Path(self.process.cwd(), name)
                    if path.is_file() and path.stat().st_size < MAX_SCRIPT_BYTES:
                        yield path.read_text(errors="replace")

    def is_listening(self) -> bool:
        try:
            return any(socket.status == psutil.CONN_LISTEN for socket in self.process.net_connections("tcp"))
        except psutil.Error:
            return False


def snapshot(family: Iterable[psutil.Process]) -> list[ProcessInfo]:
    """Returns the processes, with each parent before its children."""
    by_pid: dict[int, ProcessInfo] = {}
    for process in sorted(family, key=lambda process: process.pid):
        with contextlib.suppress(psutil.Error):
            if (member := ProcessInfo(process)).argv:  # a process that is exiting has none
                by_pid[process.pid] = member
    for member in by_pid.values():
        if parent := by_pid.get(member.parent_pid):
            member.parent = parent
            parent.children.append(member)
    return [member for root in by_pid.values() if not root.parent for member in (root, *root.descendants())]


def workers(family: Iterable[psutil.Process]) -> set[psutil.Process]:
    """Returns the outermost programs that have a `LOCAL_RANK`. A rank's shell counts only if it runs no program."""
    ranked = [member for member in snapshot(family) if member.variables.get("LOCAL_RANK")]
    return {
        member.process
        for member in ranked
        if all(ancestor.is_shell for ancestor in member.ancestors() if ancestor in ranked)
        and not (member.is_shell and member.children)
    }
