"""Coordinates the ranks' saves on gloo groups of their own, so that it never mixes with training's collectives."""

from __future__ import annotations

import contextlib
import ctypes
import datetime
import time
from typing import Any, TypeVar

import torch
import torch.distributed as dist

T = TypeVar("T")

SLOW_STEP = 0.25
"""If steps take longer than this many seconds, waiting for the other ranks costs less than stopping a step later."""
LAST_WAIT = datetime.timedelta(seconds=5)


class Ranks:
    def __init__(self) -> None:
        together = dist.is_available() and dist.is_initialized()
        self.rank, self.size = (dist.get_rank(), dist.get_world_size()) if together else (0, 1)
        self.group: Any = dist.new_group(backend="gloo") if self.size > 1 else None
        self._flags = torch.zeros(3, dtype=torch.uint8)
        self._pending: Any = None
        self.is_slow = False
        """All ranks agree on this too: whether the calls of `agree` have lately been far apart."""
        self._stepped = time.monotonic()

    def agree(self, stop: bool, due: bool) -> tuple[bool, bool]:
        """Says whether any rank has set each flag. All ranks get the same answer at the same step, usually one late."""
        if self.size == 1:
            return stop, due
        took, self._stepped = time.monotonic() - self._stepped, time.monotonic()
        if self._pending and any(answer := self._answer()):
            return answer
        self._flags = torch.tensor([stop, due, took > SLOW_STEP], dtype=torch.uint8)
        self._pending = dist.all_reduce(self._flags, dist.ReduceOp.MAX, self.group, async_op=True)
        return self._answer() if self.is_slow else (False, False)

    def _answer(self) -> tuple[bool, bool]:
        self._pending.wait()
        self._pending = None
        stop, due, self.is_slow = map(bool, self._flags.tolist())
        return stop, due

    def exchange(self, value: T) -> list[T]:
        if self.size == 1:
            return [value]
        values: list[Any] = [None] * self.size
        dist.all_gather_object(values, value, self.group)
        return values

    def send(self, value: T, to: int) -> list[T]:
        """Returns every rank's value on rank `to`, and an empty list on the others."""
        if self.size == 1:
            return [value]
        values: list[Any] | None = [None] * self.size if self.rank == to else None
        dist.gather_object(value, values, to, self.group)
        return values or []

    def close(self) -> None:
        """Ends the group's threads. One that lets go of a tensor while Python shuts down aborts the process.

        They end with the last reference to the group, which `destroy_process_group` alone does not drop.
        """
        if self._pending:
            with contextlib.suppress(RuntimeError):
                self._pending.wait(LAST_WAIT)
            if not self._pending.is_completed():  # another rank hangs, and freeing the group would wait for it
                ctypes.pythonapi.Py_IncRef(ctypes.py_object(self.group))
                return
        if self.group is not None:
            with contextlib.suppress(ValueError):  # the script has destroyed every group
                dist.destroy_process_group(self.group)
        self.group = self._pending = None
