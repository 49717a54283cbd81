"""Reports a trainer's steps and metrics to the agent."""

from __future__ import annotations

import contextlib
import os
from collections.abc import Iterator, Mapping
from typing import Any

from trainctl.sdk.hooks import link
from trainctl.sdk.metrics import as_number


class TrainerProgress:
    """A process has one. Each trainer's metrics go on from the step at which the one before it ended."""

    def __init__(self) -> None:
        self.offset = 0
        self.is_muted = False
        """The script is going over a trainer that had finished, whose points an earlier attempt has sent."""
        self._step = self._ticks = 0
        self._phase = link.OUTSIDE
        self._file: int | None = None

    def next_offset(self, first_step: int) -> int:
        return max(0, self.offset + self._step - first_step)

    def begin(self, step: int, offset: int, is_first_on_node: bool) -> None:
        if is_first_on_node and self._file is None:
            self._file = os.open(link.folder() / link.POSITION, os.O_WRONLY)
        self.offset, self._phase = offset, link.TRAINING
        self.step(step)

    def step(self, step: int) -> None:
        self._step = step
        self.tick()

    def tick(self) -> None:
        """Shows that the trainer is working, also between two steps."""
        self._ticks += 1
        if self._file is not None:
            with contextlib.suppress(OSError):
                os.pwrite(self._file, f"{self._step:20} {self._ticks:20} {self._phase:10}".encode(), 0)

    def enter(self, phase: str) -> None:
        self._phase = phase
        self.tick()

    @contextlib.contextmanager
    def paused(self) -> Iterator[None]:
        before = self._phase
        self.enter(link.PAUSED)
        try:
            yield
        finally:
            self.enter(before)

    def log(self, values: Mapping[str, Any], step: int) -> None:
        """Leaves out whatever is not one number."""
        numbers = {}
        for name, value in values.items():
            with contextlib.suppress(TypeError):
                numbers[str(name)] = as_number(name, value)
        numbers.pop("step", None)
        if numbers:
            link.send("point", step=int(step) + self.offset, values=numbers, is_repeat=self.is_muted)


progress = TrainerProgress()
